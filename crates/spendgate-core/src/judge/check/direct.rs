//! Calls that went round the proxy. Their cost is unknown, so the run cannot pass.

use super::CheckContext;
use crate::budget::{Check, DirectCall, Finding, Severity};
use crate::util::text;

pub(super) fn calls(cx: &CheckContext<'_>) -> Vec<Finding> {
    let watched = &cx.run.escapes.watched;
    let calls = Vec::from_iter(&watched.calls);
    let to_each_host = calls.chunk_by(|a, b| (&a.host, a.port) == (&b.host, b.port));
    let gaps = watched.gaps.iter().map(|what| {
        let fix = "A client that ignores the proxy could call a model unseen. Run where the network blocks the providers.";
        Finding::new(Check::DirectCall, Severity::Warn, format!("not watched: {what}"), fix)
    });
    let denied = watched.denied_privileges.iter().map(|program| {
        let message = format!("`{program}` could not run as another user, since connections were watched");
        let fix = "Run it in `setup`, or turn the watch off with `direct-call = \"off\"` under [checks].";
        Finding::new(Check::DirectCall, Severity::Warn, message, fix)
    });
    let of_hosts = Finding::once(watched.to_replayed_hosts.iter().map(|call| to_replayed_host(call, cx)));
    to_each_host.map(|calls| finding(calls, cx)).chain(of_hosts).chain(gaps).chain(denied).collect()
}

fn finding(calls: &[&DirectCall], cx: &CheckContext<'_>) -> Finding {
    let DirectCall { host, port, caller } = calls[0];
    let were_let_through = cx.run.escapes.watched.were_let_through;
    let cases = Vec::from_iter(calls.iter().filter_map(|call| call.caller.case.as_deref()));
    let during =
        if cases.is_empty() { String::new() } else { format!(", during {},", text::listed(&cases, 3)) };
    let who = format!("`{}`{during}", text::printable(&caller.program));
    let message = match port {
        None => format!(
            "{who} looked up {host} by itself, so with a network it would call a model round the proxy"
        ),
        Some(port) if were_let_through => {
            format!("{who} connected straight to {host}:{port}, so what it spent there is missing")
        }
        Some(port) => format!(
            "{who} connected straight to {host}:{port} and was stopped, so the cost of that call is unknown"
        ),
    };
    let fix = if cx.scenario.intercepts() {
        "Have that client take its address from a variable such as OPENAI_BASE_URL, or follow HTTPS_PROXY (in aiohttp, trust_env=True). Then record again."
    } else {
        "Have that client take its address from a variable such as OPENAI_BASE_URL, or set `intercept = true`. Then record again."
    };
    // The replies that were paid for are good, and the next replay will not pass.
    let keeps_paid_work = cx.mode.is_refresh() && were_let_through;
    Finding::new(
        Check::DirectCall,
        if keeps_paid_work { Severity::Warn } else { Severity::Inconclusive },
        message,
        fix,
    )
}

/// A live run may call the host, and loses nothing by it. A replay must not, and has no answer to give.
fn to_replayed_host(DirectCall { host, caller, .. }: &DirectCall, cx: &CheckContext<'_>) -> Finding {
    let (severity, so) = if cx.run.escapes.watched.were_let_through {
        (Severity::Warn, "so that call is not recorded")
    } else {
        (Severity::Inconclusive, "and was stopped, since that host is to be replayed")
    };
    let message = format!("`{}` connected straight to {host}, {so}", text::printable(&caller.program));
    let fix = format!(
        "Have that client follow HTTPS_PROXY (in aiohttp, trust_env=True) and record again, or add \"{host}\" to `live_hosts`."
    );
    Finding::new(Check::DirectCall, severity, message, &fix)
}
