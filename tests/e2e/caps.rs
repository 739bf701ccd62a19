//! A cap that the user gave holds against any output and any number of callers, and paid work is kept.

use std::convert::Infallible;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream;
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use serde_json::{Value, json};
use spendgate::{Body, Breaker, Check, Session};
use spendgate_tests::{Agent, Provider, Reply};
use tower::{Layer, ServiceExt, service_fn};

use crate::in_process::{Sent, chat_reply, post};
use crate::pair::{CHAT, MESSAGES};
use crate::shell_suite::{Suite, tests};
use crate::support::project_with;

/// A provider that takes a second over each reply, and keeps a count of its output.
#[derive(Clone, Default)]
struct Essayist {
    written: Arc<AtomicU64>,
}

impl Essayist {
    /// A stream breaks off before its first word.
    async fn ask(&self, session: &Session, options: Value, output: u64) -> Response<Body> {
        let mut body =
            json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": "Write an essay." }] });
        body.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        let mut reply = chat_reply("An essay.", 10, output);
        reply["model"] = body["model"].clone();
        let (reply, written) = (
            if body["stream"] == true { ": thinking\n\n".into() } else { reply.to_string() },
            self.written.clone(),
        );
        let provider = service_fn(move |_: Sent| {
            written.fetch_add(output, SeqCst);
            let reply = Bytes::from(reply.clone());
            let body = stream::once(async move {
                tokio::time::sleep(Duration::from_secs(1)).await;
                Ok::<_, Infallible>(Frame::data(reply))
            });
            std::future::ready(Ok::<_, Infallible>(Response::new(StreamBody::new(body))))
        });
        session.model_layer().layer(provider).oneshot(post(CHAT, body.to_string())).await.unwrap()
    }

    /// How many were answered.
    async fn ask_at_once(&self, session: &Session, callers: usize, options: &Value, output: u64) -> usize {
        let each = (0..callers).map(|_| async {
            let (head, body) = self.ask(session, options.clone(), output).await.into_parts();
            body.collect().await.unwrap();
            head.status.is_success()
        });
        join_all(each).await.into_iter().filter(|&is_answered| is_answered).count()
    }

    fn dollars(&self) -> f64 {
        self.written.load(SeqCst) as f64 * 1e-5
    }
}

fn capped(dollars: f64) -> (Essayist, Session) {
    (Essayist::default(), Session::builder().breaker(Breaker::max_cost(dollars)).build())
}

#[tokio::test(start_paused = true)]
async fn sixty_four_callers_pass_a_cap_by_at_most_one_reply() {
    for (cap, options, output) in [
        (0.05, json!({ "max_tokens": 16_000 }), 16_000),
        (0.50, json!({ "max_tokens": 16_000 }), 16_000),
        (0.50, json!({ "max_tokens": 1_000, "n": 8 }), 8_000),
        (3.00, json!({}), 100_000),
    ] {
        let (provider, session) = capped(cap);
        provider.ask_at_once(&session, 1, &json!({}), 2).await;
        provider.ask_at_once(&session, 64, &options, output).await;
        let most = cap + output as f64 * 1e-5 + 1e-4;
        assert!((cap - 0.01..=most).contains(&provider.dollars()), "${} under ${cap}", provider.dollars());
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_fit_wait_their_turn_and_are_never_refused() {
    for (cap, most_seconds) in [(0.05, 64), (20.0, 1)] {
        let ((provider, session), started) = (capped(cap), tokio::time::Instant::now());
        assert_eq!(provider.ask_at_once(&session, 64, &json!({ "max_tokens": 16_000 }), 20).await, 64);
        assert!(started.elapsed().as_secs() <= most_seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn an_agent_can_call_again_before_it_has_read_a_reply() {
    let (provider, session) = capped(0.05);
    let unread = provider.ask(&session, json!({}), 20).await;
    let second = tokio::time::timeout(Duration::from_secs(60), provider.ask(&session, json!({}), 20)).await;
    for response in [second.expect("it is deadlocked"), unread] {
        assert!(response.into_body().collect().await.unwrap().to_bytes().starts_with(b"{"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_with_no_price_gets_one_request() {
    let (provider, session) = capped(100.0);
    assert_eq!(
        provider.ask_at_once(&session, 64, &json!({ "model": "house-model", "max_tokens": 9 }), 9).await,
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_counts_as_all_that_it_reserved() {
    let (provider, session) = capped(0.20);
    for _ in 0..50 {
        provider.ask_at_once(&session, 1, &json!({ "stream": true, "max_tokens": 4000 }), 4000).await;
    }
    assert!((0.16..0.25).contains(&provider.dollars()), "${}", provider.dollars());
    let report = session.report("essays").to_string();
    assert!(report.contains("more on requests that were dropped or cut"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_refuses_nothing_that_fits_beside_its_reservation() {
    for (cap, later) in [(0.20, 0), (2.0, 20)] {
        let (provider, session) = capped(cap);
        provider.ask_at_once(&session, 1, &json!({ "stream": true }), 10).await;
        assert_eq!(provider.ask_at_once(&session, later, &json!({}), 10).await, later);
        assert!(session.report("essays").findings.iter().all(|finding| finding.check != Check::BreakerOpen));
    }
}

/// Sends a request to a provider that takes a second over it, and adds its `dollars` to `bill`.
async fn ask_claude(session: &Session, body: &Value, usage: &Value, (bill, dollars): (&Mutex<f64>, f64)) {
    let reply = json!({ "type": "message", "model": body["model"], "stop_reason": "end_turn", "usage": usage,
        "content": [{ "type": "text", "text": "An invoice." }] });
    let (reached, mut count) = tokio::sync::mpsc::unbounded_channel();
    let provider = service_fn(move |_: Sent| {
        let (reply, _) = (Bytes::from(reply.to_string()), reached.send(()));
        async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok::<_, Infallible>(Response::new(Full::new(reply)))
        }
    });
    let ask = async {
        let response = session.model_layer().layer(provider).oneshot(post(MESSAGES, body.to_string())).await;
        response.unwrap().into_body().collect().await.unwrap();
    };
    tokio::join!(ask, async {
        if count.recv().await.is_some() {
            *bill.lock().unwrap() += dollars;
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_cap_holds_against_what_a_prompts_text_does_not_show() {
    let pdf = json!({ "type": "document", "source": { "type": "file", "file_id": "file_1" } });
    let search = json!([{ "type": "web_search_20250305", "name": "web_search", "max_uses": 8 }]);
    for (part, tools, input, searches) in [(pdf, json!([]), 40_000, 0), (json!("Hello."), search, 100, 8)] {
        let body = json!({ "model": "claude-sonnet-4-5", "max_tokens": 10, "tools": tools,
            "messages": [{ "role": "user", "content": [part] }] });
        let usage = json!({ "input_tokens": input, "output_tokens": 0, "server_tool_use": { "web_search_requests": searches } });
        let (dollars, bill) = (f64::from(input) * 3e-6 + f64::from(searches) * 0.01, Mutex::new(0.0));
        let session = capped(0.25).1;
        join_all((0..32).map(|_| ask_claude(&session, &body, &usage, (&bill, dollars)))).await;
        let bill = *bill.lock().unwrap();
        assert!((0.25 - dollars..=0.25 + dollars).contains(&bill), "${bill} for {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_time_out_pass_a_cap_by_at_most_one_reply() {
    let body = json!({ "model": "claude-sonnet-4-5", "max_tokens": 4000, "messages": [{ "role": "user", "content": "Write." }] });
    let (session, bill, usage) = (capped(0.15).1, Mutex::new(0.0), Value::Null);
    for _ in 0..20 {
        let _ = tokio::time::timeout(
            Duration::from_millis(300),
            ask_claude(&session, &body, &usage, (&bill, 0.06)),
        )
        .await;
    }
    assert!((0.12..0.21).contains(&*bill.lock().unwrap()), "{bill:?}");
}

#[test]
#[ignore = "makes a thousand calls"]
fn a_cap_on_the_command_line_replaces_that_of_a_first_recording() {
    let provider = Provider::with().plan([Reply::text("Yes.")]).start();
    let project = project_with(&provider, &Agent::chat());
    let calls = r#"for n in $(seq 1010); do
        curl -sf --json '{"model":"gpt-4o","messages":[{"role":"user","content":"Item '$n'"}]}' $OPENAI_BASE_URL/chat/completions || exit
    done"#;
    project.write("calls.sh", calls).write("budgets/refund.toml", "command = ['sh', 'calls.sh']");
    project.spendgate("baseline refresh --live").assert_exit(1);
    assert_eq!(provider.take_bill().requests, 1000);
    project.spendgate("baseline refresh --live --max-requests 5000").assert_exit(0);
}

#[test]
fn a_refresh_that_could_not_store_spends_nothing() {
    let suite = Suite::new(&tests(1));
    fs::create_dir(suite.project.path("budgets/recordings")).unwrap();
    suite.project.write("budgets/recordings/suite", "a file, where a folder belongs");
    suite.free("baseline refresh --live").assert_exit(2).assert_mentions("nothing was spent");
}

#[test]
fn what_cannot_be_stored_in_the_end_is_kept_elsewhere_with_its_cost() {
    let mut tests = tests(2);
    tests[1].last = "touch budgets/recordings";
    let suite = Suite::new(&tests);
    let outcome = suite.project.spendgate("baseline refresh --live");
    outcome.assert_exit(2).assert_mentions("2 requests and cost $0.000");
    let folder = outcome.stderr.split("kept in ").nth(1).unwrap().split(';').next().unwrap();
    suite
        .project
        .execute(&["sh", "-c", &format!("rm budgets/recordings && cp -R {folder}/budgets .")])
        .assert_exit(0);
    suite.provider.take_bill();
    suite.free("gate").assert_exit(0);
}
