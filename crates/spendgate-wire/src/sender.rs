//! Which agent a request says that it comes from.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use spendgate_core::replay::Sender;

use crate::Json;

/// Our own headers, for agents that mark their requests for us. They are not forwarded, unless they are signed.
static AGENT_HEADER: HeaderName = HeaderName::from_static("x-spendgate-agent");
static PARENT_AGENT_HEADER: HeaderName = HeaderName::from_static("x-spendgate-parent-agent");
static CASE_HEADER: HeaderName = HeaderName::from_static("x-spendgate-case");

/// Removes the header that names a request's case, and returns the name. Clients allow little but ASCII in a
/// header, so the name may follow `UTF-8''`, percent-encoded.
pub fn take_case(headers: &mut HeaderMap) -> Option<String> {
    let value = take(headers, &CASE_HEADER)?;
    let name = match value.as_bytes().split_at_checked(7) {
        Some((mark, rest)) if mark.eq_ignore_ascii_case(b"UTF-8''") => {
            percent_encoding::percent_decode(rest).decode_utf8_lossy()
        }
        _ => String::from_utf8_lossy(value.as_bytes()),
    };
    (!name.is_empty()).then(|| name.into_owned())
}

/// Returns a header's value, and removes it unless a signature covers it.
fn take(headers: &mut HeaderMap, name: &HeaderName) -> Option<HeaderValue> {
    let value = headers.get(name)?.clone();
    let signature = headers.get(AUTHORIZATION).and_then(|signature| signature.to_str().ok());
    let signed = signature.and_then(|signature| signature.split_once("SignedHeaders=")?.1.split(',').next());
    if !signed.is_some_and(|signed| signed.split(';').any(|signed| signed == name.as_str())) {
        headers.remove(name);
    }
    Some(value)
}

/// Removes our headers that name a request's agent, and returns the agent that any header names.
pub fn take_sender(headers: &mut HeaderMap) -> Option<Sender> {
    let sender = sender(headers);
    take(headers, &AGENT_HEADER);
    take(headers, &PARENT_AGENT_HEADER);
    sender
}

pub fn sender(headers: &HeaderMap) -> Option<Sender> {
    let header = |name: &str| {
        let value = String::from_utf8_lossy(headers.get(name)?.as_bytes());
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    if let Some(id) = header(AGENT_HEADER.as_str()) {
        return Some(Sender { id, parent: header(PARENT_AGENT_HEADER.as_str()), ..Sender::default() });
    }
    if let Some(id) = header("x-claude-code-agent-id") {
        let parent = header("x-claude-code-parent-agent-id").or(Some(spendgate_core::MAIN_AGENT.into()));
        return Some(Sender { id, parent, is_random: true, ..Sender::default() });
    }
    if let Some(id) = header("x-claude-code-session-id") {
        return Some(Sender { id, is_main: true, ..Sender::default() });
    }
    let id = header("thread-id")?;
    let is_main = header("x-openai-subagent").is_none() && header("x-codex-parent-thread-id").is_none();
    let parent = header("x-codex-parent-thread-id").or((!is_main).then(|| spendgate_core::MAIN_AGENT.into()));
    let metadata = header("x-codex-turn-metadata").and_then(Json::parse).unwrap_or_default();
    Some(Sender {
        id,
        parent,
        name: metadata["agent_name"].str().map(str::to_owned),
        is_main,
        is_random: true,
    })
}
