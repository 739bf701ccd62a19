//! HTTP to a host that serves no model, as a tool call and its result.

mod answer;
mod request;

pub use answer::HostAnswer;
pub use request::HostRequest;
use spendgate_core::Digest;

/// Describes bytes that are not kept as text. The digest is in short groups, since masks hide a long one.
fn data(bytes: &[u8]) -> String {
    let digest = Digest::of([bytes]).to_string();
    format!("({} bytes of data, {}-{}-{})", bytes.len(), &digest[..6], &digest[6..12], &digest[12..18])
}

/// Returns the value of `name=value` in a cookie, if it is long enough to stand for a session.
fn session_in(cookie: &str) -> Option<&str> {
    let value = cookie.split_once('=')?.1.trim().trim_matches('"');
    (value.len() >= 16).then_some(value)
}
