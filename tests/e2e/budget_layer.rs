//! A budget measures an agent without changing it, in a test and in a service.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::json;
use spendgate::{
    Body, Breaker, Budget, BudgetLayer, ChaosLayer, Check, Fault, ModelError, ModelRequest, Prompt, Reply,
    Scenario, Script, Session, Verdict,
};
use tokio::time::{Instant, sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::in_process::{Sent, chat, chat_reply, no_provider, post};
use crate::tool_play::found;

const REPLY_TIME: Duration = Duration::from_secs(3);
const HOUR: Duration = Duration::from_secs(3600);

/// It bills 100 tokens for each request that it gets, and first answers with `statuses`.
#[derive(Clone, Default)]
struct Provider {
    requests: Arc<Mutex<u64>>,
    statuses: Vec<u16>,
}

impl Provider {
    fn requests(&self) -> u64 {
        *self.requests.lock().unwrap()
    }

    fn client(&self) -> BoxCloneSyncService<Sent, Response<Full<Bytes>>, http::Error> {
        let provider = self.clone();
        BoxCloneSyncService::new(service_fn(move |_| {
            let status = provider.statuses.get(provider.requests() as usize).copied().unwrap_or(200);
            *provider.requests.lock().unwrap() += 1;
            async move {
                sleep(REPLY_TIME).await;
                Response::builder()
                    .status(status)
                    .body(chat_reply("Nine to five.", 80, 20).to_string().into())
            }
        }))
    }
}

fn asking(text: &str) -> Sent {
    chat(json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": text }] }))
}

/// The status, once the whole reply has been read.
async fn send(
    client: impl Service<Sent, Response = Response<Body>, Error = BoxError>,
    request: Sent,
) -> Result<u16, BoxError> {
    let (head, body) = client.oneshot(request).await?.into_parts();
    body.collect().await?;
    Ok(head.status.as_u16())
}

#[tokio::test(start_paused = true)]
async fn samples_of_one_prompt_go_side_by_side_and_only_the_one_that_failed_is_retried() {
    for statuses in [vec![], vec![500]] {
        let (retries, provider) = (statuses.len() as u64, Provider { statuses, ..Provider::default() });
        let budget = BudgetLayer::new(Budget::new().max_tokens(1_000).max_retries(retries)).unwrap();
        let (client, started) = (budget.layer(provider.client()), Instant::now());
        let sample = async |_| while send(client.clone(), asking("Opening hours?")).await.unwrap() != 200 {};
        join_all((0..5).map(sample)).await;
        assert_eq!(started.elapsed(), REPLY_TIME * (1 + retries as u32));
        assert_eq!((provider.requests(), budget.metrics().retries), (5 + retries, retries));
        budget.report().assert_pass();
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_takes_the_place_of_one_in_flight_is_a_retry() {
    let session = Session::new();
    let client = session.model_layer().layer(Provider::default().client());
    let abandoned = timeout(REPLY_TIME / 2, send(client.clone(), asking("Opening hours?")));
    let (_, second) = tokio::join!(abandoned, send(client, asking("Opening hours?")));
    assert_eq!(
        (second.unwrap(), session.metrics().retries, session.report("it").metrics.retries),
        (200, 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_was_never_seen_passes_only_a_limit_that_it_cannot_have_reached() {
    for (most_output, verdict) in
        [(None, Verdict::Inconclusive), (Some(4_000), Verdict::Inconclusive), (Some(500), Verdict::Pass)]
    {
        let budget = BudgetLayer::new(Budget::new().max_tokens(1_000)).unwrap();
        let body = json!({ "model": "gpt-4o", "max_tokens": most_output, "messages": [{ "role": "user", "content": "Write." }] });
        timeout(REPLY_TIME / 2, send(budget.layer(Provider::default().client()), chat(body)))
            .await
            .unwrap_err();
        assert_eq!(budget.report().verdict, verdict, "{}", budget.report());
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_was_never_seen_is_no_pass_where_the_chaos_layer_is_hidden() {
    let budget = BudgetLayer::new(Budget::new().max_tokens(1_000)).unwrap();
    let chaos = ChaosLayer::new(Fault::rate_limit().call(2)).unwrap();
    let below =
        ServiceBuilder::new().layer(chaos).timeout(REPLY_TIME / 2).service(Provider::default().client());
    send(budget.layer(service_fn(move |request| below.clone().oneshot(request))), asking("Write."))
        .await
        .unwrap_err();
    assert!(
        budget.report().findings.iter().any(|it| it.check == Check::UnknownFigure),
        "{}",
        budget.report()
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_outlives_the_agent_is_counted_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let scenario =
        Scenario::new_in(&folder, "chat").unwrap().replies(Script::new().text("Hi.").text("A greeting"));
    let stray = Mutex::new(None);
    let agent = |title_after: Option<Duration>| {
        let stray = &stray;
        async move |session: Session| {
            let client = session.model_layer().layer(service_fn(no_provider));
            let status = send(client.clone(), asking("Hello")).await;
            *stray.lock().unwrap() = title_after.map(|wait| {
                tokio::spawn(async move {
                    sleep(wait).await;
                    send(client, asking("Give this chat a title")).await.unwrap()
                })
            });
            status
        }
    };
    scenario.refresh(agent(None)).await.unwrap().assert_pass();
    let counted = scenario.gate(agent(Some(Duration::from_millis(200)))).await.unwrap();
    assert_eq!((counted.verdict, counted.runs[0].metrics.requests), (Verdict::Fail, 2));

    scenario.gate(agent(Some(HOUR))).await.unwrap().assert_pass();
    let late = stray.lock().unwrap().take().unwrap();
    assert_eq!(late.await.unwrap(), 429);
}

#[tokio::test(start_paused = true)]
async fn a_service_outlives_a_huge_request_and_an_unknown_endpoint_and_its_cap_covers_an_hour() {
    let (provider, registry) = (Provider::default(), prometheus::Registry::new());
    let session = Session::builder().totals_only().prometheus(&registry).unwrap();
    let budget =
        BudgetLayer::with_session(session, Budget::new().max_tokens(300).max_cost(5.0)).unwrap().per(HOUR);
    let client = budget.layer(provider.client());
    let status = async |request| send(client.clone(), request).await.unwrap();
    let left = || {
        let text = prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
        let mut lines = text.lines();
        lines.find_map(|line| {
            line.strip_prefix("spendgate_cap_remaining{metric=\"total_tokens\"} ")?.parse::<u64>().ok()
        })
    };

    assert_eq!(status(asking(&"lamp shade ".repeat(400))).await, 429);
    for number in 0..3 {
        assert_eq!(left(), Some(300 - 100 * number));
        assert_eq!(status(post("https://api.openai.com/v1/rerank", json!({ "query": number }))).await, 200);
        assert_eq!(status(asking(&format!("Question {number}"))).await, 200);
    }
    sleep(HOUR / 2).await;
    assert_eq!((status(asking("Too soon")).await, left(), provider.requests()), (429, Some(0), 6));
    sleep(HOUR).await;
    assert_eq!((left(), status(asking("Next hour")).await), (Some(300), 200));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_with_a_window_closes_again() {
    let breaker = Breaker::max_requests(1).per(HOUR);
    let client =
        Session::builder().breaker(breaker.clone()).build().model_layer().layer(Provider::default().client());
    for _ in 0..2 {
        assert_eq!((breaker.is_open(), send(client.clone(), asking("First")).await.unwrap()), (false, 200));
        assert_eq!((breaker.is_open(), send(client.clone(), asking("Second")).await.unwrap()), (true, 429));
        sleep(2 * HOUR).await;
    }
}

/// A typed request whose reply can only be played back as it was.
struct Opaque;

impl ModelRequest for Opaque {
    type Response = String;
    type Error = ModelError;

    fn prompt(&self) -> Prompt {
        Prompt::new("gpt-4o").user("Any lamps?")
    }

    fn reply(text: &String) -> Reply {
        Reply::new(text).with_original(text)
    }

    fn error(error: ModelError) -> ModelError {
        error
    }

    fn response(reply: &Reply) -> Option<String> {
        reply.original()
    }

    fn classify(error: &ModelError) -> Option<ModelError> {
        Some(error.clone())
    }
}

fn answering(outcome: Result<&str, ModelError>) -> BoxCloneSyncService<Opaque, String, ModelError> {
    let outcome = outcome.map(str::to_owned);
    BoxCloneSyncService::new(service_fn(move |_| std::future::ready(outcome.clone())))
}

#[tokio::test]
async fn a_boxed_rate_limit_is_free_and_a_reply_that_shows_nothing_is_unknown() {
    let budget = BudgetLayer::new(Budget::new().max_tokens(1_000)).unwrap();
    let limited = answering(Err(ModelError::RateLimited { retry_after: None }));
    ServiceBuilder::new()
        .layer(budget.clone())
        .timeout(HOUR)
        .service(limited)
        .oneshot(Opaque)
        .await
        .unwrap_err();
    assert_eq!(budget.metrics().total_tokens, Some(0));

    budget.layer(answering(Ok(""))).oneshot(Opaque).await.unwrap();
    assert_eq!((budget.metrics().total_tokens, budget.report().verdict), (None, Verdict::Inconclusive));
}

#[tokio::test(start_paused = true)]
async fn a_sweep_names_the_faults_that_a_type_cannot_take() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = Scenario::new_in(&folder, "lamps").unwrap();
    let agent = async |session: Session| {
        session.model_layer().layer(answering(Ok("We have four."))).oneshot(Opaque).await
    };
    scenario.clone().live(1).refresh(agent).await.unwrap().assert_pass();
    let report = scenario.sweep(agent).await.unwrap();
    let summary = report.to_string();
    let note =
        summary.lines().find(|line| line.starts_with("Not tried")).unwrap_or_else(|| panic!("{summary}"));
    assert!(
        note.contains("empty-reply") && note.contains("truncated-reply") && !note.contains("unknown-tool")
    );
    found(&report, Check::Hung, spendgate::Severity::Warn);
}
