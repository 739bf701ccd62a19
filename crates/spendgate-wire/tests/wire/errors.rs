//! Errors are written in each provider's own form, and read back as what they are.

use std::time::Duration;

use serde_json::{Value, json};
use spendgate_core::FailureKind::*;
use spendgate_core::{Bill, FailureKind, Usage};
use spendgate_wire::{End, Json, Rendered};

use crate::support::*;

const KINDS: [FailureKind; 6] = [RateLimit, Quota, Overloaded, Server, Auth, ContextOverflow];

fn rendered(url: &str, kind: FailureKind) -> Rendered {
    question(url, false).call.render_error(kind, Some(Duration::from_millis(1500)), 1000)
}

fn body(rendered: &Rendered) -> Json {
    Json::parse(&rendered.frames[0]).unwrap()
}

fn header<'a>(rendered: &'a Rendered, name: &str) -> Option<&'a str> {
    rendered.headers.iter().find(|(given, _)| *given == name).map(|(_, value)| value.as_str())
}

/// Each kind's status, and the values under two keys of its `error`.
fn forms(url: &str, keys: [&str; 2]) -> [String; 6] {
    KINDS.map(|kind| {
        let rendered = rendered(url, kind);
        let [first, second] = keys.map(|key| body(&rendered)["error"][key].to_text());
        format!("{} {first} {second}", rendered.status).trim().to_owned()
    })
}

#[test]
fn openais_errors_have_their_status_type_and_code() {
    let expected = [
        "429 requests rate_limit_exceeded",
        "429 insufficient_quota credit_balance_exhausted",
        "503 service_unavailable_error server_is_overloaded",
        "500 server_error",
        "401 invalid_request_error invalid_api_key",
        "400 invalid_request_error context_length_exceeded",
    ];
    for url in [CHAT, RESPONSES, EMBEDDINGS] {
        assert_eq!(forms(url, ["type", "code"]), expected);
    }
}

#[test]
fn anthropics_errors_have_their_status_type_and_details() {
    let expected = [
        "429 rate_limit_error",
        r#"429 rate_limit_error {"error_code":"enforced_spend_limit_reached"}"#,
        "529 overloaded_error",
        "500 api_error",
        "401 authentication_error",
        "400 invalid_request_error",
    ];
    assert_eq!(forms(ANTHROPIC, ["type", "details"]), expected);
    assert_eq!(body(&rendered(ANTHROPIC, Server))["type"], "error");
}

#[test]
fn geminis_errors_have_their_code_and_name() {
    let expected = [
        "429 429 RESOURCE_EXHAUSTED",
        "402 402 RESOURCE_EXHAUSTED",
        "503 503 UNAVAILABLE",
        "500 500 INTERNAL",
        "400 400 INVALID_ARGUMENT",
        "400 400 INVALID_ARGUMENT",
    ];
    assert_eq!(forms(GEMINI, ["code", "status"]), expected);
}

#[test]
fn an_overflow_has_the_words_that_agents_look_for() {
    let wordings = [
        (CHAT, "maximum context length is 750 tokens"),
        (RESPONSES, "exceeds the context window"),
        (ANTHROPIC, "prompt is too long: 1000 tokens > 750 maximum"),
        (GEMINI, "The input token count (1000) exceeds the maximum number of tokens allowed (750)"),
    ];
    for (url, words) in wordings {
        assert!(body(&rendered(url, ContextOverflow))["error"]["message"].text().contains(words), "{url}");
    }
}

#[test]
fn the_wait_is_where_each_provider_puts_it() {
    for url in [CHAT, RESPONSES, ANTHROPIC] {
        let limited = rendered(url, RateLimit);
        assert_eq!(
            (header(&limited, "retry-after"), header(&limited, "retry-after-ms")),
            (Some("2"), Some("1500"))
        );
        assert_eq!(header(&rendered(url, Quota), "retry-after"), None);
    }
    let limited = rendered(GEMINI, RateLimit);
    assert_eq!(header(&limited, "retry-after"), None);
    assert_eq!(body(&limited)["error"]["details"].items()[0]["retryDelay"], "1.5s");
}

#[test]
fn a_written_error_reads_back_as_its_kind_and_costs_nothing() {
    for (url, kind) in PLAIN.into_iter().flat_map(|url| KINDS.map(|kind| (url, kind))) {
        let metered = question(url, false).served(&rendered(url, kind));
        let wait = (kind != Quota).then_some(Duration::from_millis(1500));
        assert_eq!((metered.failed(), &metered.bill), (Some(kind), &Bill::default()), "{url}");
        assert_eq!(metered.failure.unwrap().retry_after, wait, "{url}");
    }
}

#[test]
fn our_own_refusal_is_an_exhausted_quota_that_must_not_be_retried() {
    let refusal = Rendered::refusal("over the cap");
    assert_eq!((refusal.status, header(&refusal, "x-should-retry")), (429, Some("false")));
    assert_eq!(question(CHAT, false).served(&refusal).failed(), Some(Quota));
}

#[test]
fn an_error_event_has_the_form_that_makes_an_sdk_raise() {
    let event =
        |url| String::from_utf8(question(url, true).call.error_event().unwrap().to_sse().into()).unwrap();
    assert!(event(CHAT).starts_with(r#"data: {"error":{"#));
    assert!(event(GEMINI_SSE).starts_with(r#"data: {"error":{"code":503"#));
    for url in [ANTHROPIC, RESPONSES] {
        assert!(
            event(url).starts_with("event: error\ndata: {\"type\":\"error\"")
                && event(url).contains(r#""error":{"#)
        );
    }
}

#[test]
fn a_stream_that_stops_in_the_middle_fails_and_is_still_billed() {
    for url in STREAMS {
        let asked = question(url, true);
        let document = asked.call.document(&reply("", &[("find", r#"{"id":"A1"}"#)]), &Usage::new(500, 9));
        let stream = asked.call.stream_of(&document.unwrap()).unwrap();
        let mut events = stream.events[..stream.middle()].to_vec();
        let ended_early = asked.served(&asked.call.render_events(&events));
        events.extend(asked.call.error_event());
        let with_error = asked.served(&asked.call.render_events(&events));
        assert_eq!(ended_early.failed(), Some(Broken), "{url}");
        assert!(matches!(with_error.failed(), Some(Server | Overloaded)), "{url}");
        for metered in [ended_early, with_error] {
            assert!(metered.usage().input_tokens > 0 && metered.reply.tool_calls().count() == 0, "{url}");
        }
    }
}

#[test]
fn real_errors_are_told_apart() {
    let message = |text: &str| json!({ "error": { "message": text } });
    let daily = json!({ "violations": [{ "quotaId": "GenerateRequestsPerDayPerProjectPerModel" }] });
    let errors: [(u16, Value, FailureKind); 7] = [
        (400, message("Your credit balance is too low to access the API."), Quota),
        (429, message("You exceeded your current quota, please check your plan."), RateLimit),
        (429, json!([{ "error": { "details": [daily] } }]), Quota),
        (404, message("No such model."), BadRequest),
        (413, message("Request too large."), ContextOverflow),
        (200, json!({ "error": { "code": 429, "message": "Slow down." } }), RateLimit),
        (502, json!("<html>Bad gateway</html>"), Server),
    ];
    for (status, error, kind) in errors {
        let metered = question(CHAT, false).meter(status, &headers([]), [error.to_string()], End::Complete);
        assert_eq!(metered.failed(), Some(kind), "{error}");
    }
}

#[test]
fn a_wait_until_a_date_is_measured_by_the_servers_clock() {
    let headers = headers([
        ("retry-after", "Fri, 25 Dec 2026 10:00:07 GMT"),
        ("date", "Fri, 25 Dec 2026 10:00:00 GMT"),
    ]);
    let metered = question(CHAT, false).meter(429, &headers, ["{}"], End::Complete);
    assert_eq!(metered.failure.unwrap().retry_after, Some(Duration::from_secs(7)));
}
