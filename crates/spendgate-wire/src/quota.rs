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

#[derive(Clone, Copy)]
pub(crate) enum QuotaHeaders {
    OpenAi,
    Anthropic,
}

impl ModelCall {
    /// Returns the headers for one limit. `unit` is `requests` or `tokens`.
    pub fn quota_headers(&self, unit: &str, allowance: &Allowance) -> Vec<(&'static str, String)> {
        let until_full = allowance.until_full();
        let Some(style) = self.dialect.quota_headers() else { return Vec::new() };
        let names = match (style, unit) {
            (QuotaHeaders::Anthropic, "requests") => names!("anthropic-ratelimit-requests-", ""),
            (QuotaHeaders::Anthropic, _) => names!("anthropic-ratelimit-tokens-", ""),
            (_, "requests") => names!("x-ratelimit-", "-requests"),
            _ => names!("x-ratelimit-", "-tokens"),
        };
        let reset = match style {
            QuotaHeaders::Anthropic => format!("{:.0}", jiff::Timestamp::now() + until_full),
            QuotaHeaders::OpenAi => format!("{}s", until_full.as_millis() as f64 / 1000.0),
        };
        names
            .into_iter()
            .zip([allowance.per_minute.to_string(), allowance.left.floor().to_string(), reset])
            .collect()
    }
}
