//! What the provider charges.

use std::iter::Sum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bill {
    /// Billed requests: an error is not one.
    pub requests: u64,
    /// The whole prompt, cache reads and writes included.
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub nanodollars: u64,
}

impl Bill {
    pub fn dollars(&self) -> f64 {
        self.nanodollars as f64 / 1e9
    }

    pub fn total_tokens(&self) -> u64 {
        self.input_tokens + self.output_tokens
    }

    pub(super) fn uncached_tokens(&self) -> u64 {
        self.input_tokens - self.cache_read_tokens - self.cache_write_tokens
    }

    pub(super) fn priced(self, model: &str) -> Self {
        // Public rates, in nanodollars a token. A model that no price list knows costs $1 and $4 a million.
        let (input, read, write, output) = match model {
            "gpt-4o" => (2_500, 1_250, 0, 10_000),
            "gpt-4o-mini" => (150, 75, 0, 600),
            "text-embedding-3-small" => (20, 0, 0, 0),
            "gpt-5" => (1_250, 125, 0, 10_000),
            "claude-sonnet-4-5" => (3_000, 300, 3_750, 15_000),
            "gemini-2.5-flash" => (300, 30, 0, 2_500),
            _ => (1_000, 1_000, 1_000, 4_000),
        };
        let nanodollars = self.uncached_tokens() * input
            + self.cache_read_tokens * read
            + self.cache_write_tokens * write
            + self.output_tokens * output;
        Self { nanodollars, ..self }
    }
}

impl Sum for Bill {
    fn sum<I: Iterator<Item = Self>>(bills: I) -> Self {
        bills.fold(Self::default(), |a, b| Self {
            requests: a.requests + b.requests,
            input_tokens: a.input_tokens + b.input_tokens,
            cache_read_tokens: a.cache_read_tokens + b.cache_read_tokens,
            cache_write_tokens: a.cache_write_tokens + b.cache_write_tokens,
            output_tokens: a.output_tokens + b.output_tokens,
            nanodollars: a.nanodollars + b.nanodollars,
        })
    }
}
