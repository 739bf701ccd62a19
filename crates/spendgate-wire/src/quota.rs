//! The headers in which providers say how much of a per-minute quota is left.

use spendgate_core::chaos::Allowance;

use crate::ModelCall;

macro_rules! names {
    ($before:literal, $after:literal) => {
        [
            concat!($before, "limit", $after),
            concat!($before, "remaining", $after),
            concat!($before, "reset", $after),
        ]
    };
}

impl ModelCall {
    /// Returns the headers for one limit. `unit` is `requests` or `tokens`.
    pub fn quota_headers(&self, unit: &str, allowance: &Allowance) -> Vec<(&'static str, String)> {
        let until_full = allowance.until_full();
        let names = match (self.dialect.name(), unit) {
            (name, _) if name.starts_with("gemini") || name.starts_with("bedrock") => return Vec::new(),
            ("anthropic", "requests") => names!("anthropic-ratelimit-requests-", ""),
            ("anthropic", _) => names!("anthropic-ratelimit-tokens-", ""),
            (_, "requests") => names!("x-ratelimit-", "-requests"),
            _ => names!("x-ratelimit-", "-tokens"),
        };
        let reset = match self.dialect.name() {
            "anthropic" => format!("{:.0}", jiff::Timestamp::now() + until_full),
            _ => format!("{}s", until_full.as_millis() as f64 / 1000.0),
        };
        names
            .into_iter()
            .zip([allowance.per_minute.to_string(), allowance.left.floor().to_string(), reset])
            .collect()
    }
}
