//! Tells from a provider's error what kind of failure it is.

use std::time::Duration;

use http::HeaderMap;
use jiff::fmt::rfc2822::DateTimeParser;
use spendgate_core::util::text;
use spendgate_core::{Failure, FailureKind};

use crate::Json;

const OVERFLOW_SIGNS: [&str; 7] = [
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context window",
    "prompt is too long",
    "input is too long",
    "exceeds the maximum number of tokens",
    "exceed_context_size",
];
const QUOTA_SIGNS: [&str; 7] = [
    "insufficient_quota",
    "spend_limit",
    "credit_balance",
    "credit balance is too low",
    "specified api usage limits",
    "billing_error",
    "servicequotaexceeded",
];

/// Turns a provider's error into a failure. `status` is 200 for an error that arrived inside a reply.
pub(crate) fn classify(status: u16, retry_after: Option<Duration>, error: &Json) -> Failure {
    let said = error.to_text().to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
    let own_status = error["status_code"].or(&error["code"]).u64().filter(|code| (400..600).contains(code));
    let shown = match own_status {
        Some(code) if status < 300 => code as u16,
        _ => status,
    };
    let kind = match (shown, FailureKind::of_status(shown)) {
        _ if says(&QUOTA_SIGNS) => FailureKind::Quota,
        // This is part of the id of a Gemini quota that lasts until tomorrow.
        (429, _) if says(&["perday"]) => FailureKind::Quota,
        (_, kind @ (FailureKind::Quota | FailureKind::RateLimit)) => kind,
        _ if says(&OVERFLOW_SIGNS) => FailureKind::ContextOverflow,
        (400, _) if says(&["api key not valid"]) => FailureKind::Auth,
        (200..300, _) if says(&["overloaded", "serviceunavailable"]) => FailureKind::Overloaded,
        (200..300, _) if says(&["rate_limit", "throttling"]) => FailureKind::RateLimit,
        (200..300, _) => FailureKind::Server,
        (_, kind) => kind,
    };
    let message = text::excerpt(&error["message"].or(error).to_text(), 2000);
    Failure::new(kind, message).answered(Some(status), retry_after.or_else(|| wait_in_body(error)))
}

pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name: &str| header(name)?.parse::<f64>().ok();
    let date = |name: &str| DateTimeParser::new().parse_timestamp(header(name)?).ok();
    // A date is measured against the server's own clock.
    let until_date = || Some(date("retry-after")?.duration_since(date("date")?).as_secs_f64().max(0.0));
    let millis = number("retry-after-ms").or_else(|| number("x-amz-retry-after"));
    let seconds =
        millis.map(|millis| millis / 1000.0).or_else(|| number("retry-after")).or_else(until_date)?;
    Duration::try_from_secs_f64(seconds).ok()
}

/// Reads the wait from the `RetryInfo` that Google puts in an error's body.
fn wait_in_body(error: &Json) -> Option<Duration> {
    let delay = error["details"].items().iter().find_map(|detail| detail["retryDelay"].str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}
