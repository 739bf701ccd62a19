//! Calls that could not pass through the proxy, for how the agent was attached to it.

use super::CheckContext;
use crate::budget::{Check, Finding, Outcome, Protocol, Severity, Unread};
use crate::util::text;

/// The step that gives an intercepted agent every base-URL variable.
const SET_BASE_URLS: &str = "write `base_urls = true` in the scenario, or under [defaults] in spendgate.toml";
pub(super) const FOLLOW_THE_PROXY: &str = "follow HTTPS_PROXY (in aiohttp, trust_env=True)";

pub(super) fn escapes(cx: &CheckContext<'_>) -> Vec<Finding> {
    let refused = cx.run.escapes.refused_hosts.iter().map(|host| {
        let message = format!("a client saw spendgate's certificate for {host} and hung up, so a call may have been neither made nor counted");
        let fix = "Have that client trust the file in SSL_CERT_FILE (in Node, NODE_EXTRA_CA_CERTS), and do not clear that variable. \
                   If it only tests the connection, skip that where SPENDGATE_URL is set. \
                   A host that serves no model can go in `live_hosts`.";
        Finding::new(Check::NotIntercepted, Severity::Inconclusive, message, fix)
    });
    let old_node = cx.run.escapes.old_node.iter().map(|version| {
        let message = format!(
            "Node {version} ignores HTTPS_PROXY, so a call to a hard-coded address would go out unseen"
        );
        Finding::new(Check::NotIntercepted, Severity::Warn, message, "Use Node 24, or 22.21, or later.")
    });
    refused
        .chain(old_node)
        .chain(cx.run.escapes.unread.iter().map(unread))
        .chain(unset_variable(cx))
        .chain(in_process(cx))
        .collect()
}

fn in_process(cx: &CheckContext<'_>) -> impl Iterator<Item = Finding> {
    let calls = &cx.run.escapes.answered_in_process;
    calls.chunk_by(|a, b| (a.is_mock, &a.host) == (b.is_mock, &b.host)).map(|calls| {
        let cases = text::listed(&Vec::from_iter(calls.iter().map(|call| call.case.as_str())), 3);
        let (who, severity, fix) = if calls[0].is_mock {
            let fix = "To meter it, leave the mock out where SPENDGATE_URL is set.";
            ("a mock", Severity::Warn, fix)
        } else {
            let fix = "Set `intercept = true`. A gateway or a local model goes under [upstreams] in spendgate.toml, and its \
                       client must read that upstream's variable. Have nock load a recording from JSON, and not from code. \
                       Then import or record again.";
            ("a cassette", Severity::Inconclusive, fix)
        };
        let host = text::printable(&calls[0].host);
        let message = format!("{who} answered a model call to {host} inside {cases}, so its cost is unknown");
        Finding::new(Check::NotIntercepted, severity, message, fix)
    })
}

fn unread(Unread { protocol, upstream }: &Unread) -> Finding {
    let message = format!("a client tried to reach {upstream} by {protocol}, which spendgate cannot read");
    let fix = match protocol {
        Protocol::WebSocket(_) => {
            "Have that client use HTTP where SPENDGATE_URL is set, or leave its tests out."
        }
        Protocol::Message(_) => "Put that input in a request of its own, or leave its tests out.",
        Protocol::Grpc => "Have that client use its REST transport.",
    };
    Finding::new(Check::NotIntercepted, Severity::Inconclusive, message, fix)
}

/// Says how to lead a client to the proxy, given how this run was attached.
pub(super) fn how_to_attach(cx: &CheckContext<'_>) -> String {
    const BY_VARIABLE: &str =
        "take its address from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL";
    match cx.scenario.intercepts() {
        _ if !cx.run.escapes.unset_variables.is_empty() => format!(
            "Have the client {FOLLOW_THE_PROXY}. If it reads a variable such as OPENAI_BASE_URL, {SET_BASE_URLS}."
        ),
        true => format!("Have the client {BY_VARIABLE}, or {FOLLOW_THE_PROXY}."),
        false => format!(
            "Have the client {BY_VARIABLE}. Where that is hard-coded, set `intercept = true` or --intercept."
        ),
    }
}

/// Explains a failure that names a variable which the run did not set.
fn unset_variable(cx: &CheckContext<'_>) -> Option<Finding> {
    let of_tests = cx.run.told.outcomes.values().filter_map(|outcome| match outcome {
        Outcome::Failed(why) => Some(why),
        _ => None,
    });
    let mut said = cx.run.last_stderr.iter().chain(of_tests);
    let name =
        said.find_map(|line| cx.run.escapes.unset_variables.iter().find(|name| line.contains(*name)))?;
    let message =
        format!("the agent failed with a word of {name}, which is not set where calls are intercepted");
    Some(Finding::new(
        Check::NotIntercepted,
        Severity::Warn,
        message,
        &format!("If it needs that variable, {SET_BASE_URLS}."),
    ))
}
