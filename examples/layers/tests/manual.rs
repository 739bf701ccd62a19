//! The short samples of the manual, each in a test.

use std::time::Duration;

use futures_util::TryStreamExt;
use layers_example::streaming::{self, Event, StreamedChat};
use layers_example::{Chat, Patient, model};
use serde_json::json;
use spendgate::{
    Breaker, Budget, BudgetLayer, ChaosLayer, Check, Fault, FaultKind, Scenario, Script, Session, ToolCall,
    ToolResult,
};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};

async fn verbose_tool(_: ToolCall) -> Result<ToolResult, BoxError> {
    Ok(ToolResult::ok("lamp ".repeat(10_000)))
}

#[tokio::test(start_paused = true)]
async fn the_readmes_budget_passes() -> Result<(), BoxError> {
    let (policy, model_client) = (Patient(5), model());
    let budget = BudgetLayer::new(Budget::new().max_retries(2).max_tokens(1_000))?;
    let client = ServiceBuilder::new()
        .retry(policy)
        .layer(budget.clone())
        .layer(ChaosLayer::new(Fault::rate_limit().times(2))?)
        .service(model_client);
    client.oneshot(Chat::new("Any lamps?")).await?;
    budget.report().assert_pass();
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_check_of_your_own_fails_a_large_refund() -> Result<(), BoxError> {
    let scenario = Scenario::new("refund")?.check("small refunds", "@payments", |ledger| {
        let mut refunds = ledger.tool_calls().iter().filter(|call| call.name == "refund");
        match refunds.find(|call| call.arguments["amount_cents"].as_u64() > Some(10_000)) {
            Some(call) => Err(format!("{} is over $100", call.arguments)),
            None => Ok(()),
        }
    });
    let agent = async |session: Session| {
        session.model_layer().layer(model()).oneshot(Chat::new("Refund order A1")).await?;
        let refund = ToolCall::new("refund", json!({ "amount_cents": 25_000 }));
        session
            .tool_layer()
            .layer(service_fn(async |_| Ok::<_, BoxError>(ToolResult::ok("done"))))
            .oneshot(refund)
            .await
    };
    let report = scenario.replies(Script::new().text("I will.")).sweep(agent).await?;
    assert!(report.findings().any(|finding| finding.check == Check::Custom), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_session_meters_by_itself() -> Result<(), BoxError> {
    let model_client = model();
    let session = Session::builder().breaker(Breaker::max_cost(0.50)).build();
    let client = session.model_layer().layer(model_client);
    client.oneshot(Chat::new("Any lamps?")).await?;
    println!("{}", session.report("my agent"));
    assert_eq!(session.metrics().total_tokens, Some(120));
    Ok(())
}

#[tokio::test]
async fn a_service_exports_what_is_left() -> Result<(), BoxError> {
    let registry = prometheus::Registry::new();
    let session = Session::builder().totals_only().prometheus(&registry)?;
    let budget =
        BudgetLayer::with_session(session, Budget::new().max_cost(500.0))?.per(Duration::from_hours(24));
    budget.layer(model()).oneshot(Chat::new("Any lamps?")).await?;
    let text = prometheus::TextEncoder::new().encode_to_string(&registry.gather())?;
    assert!(text.contains("spendgate_cap_remaining{metric=\"cost_usd\"} 499.99"), "{text}");
    Ok(())
}

#[tokio::test]
async fn a_tools_result_is_capped() -> Result<(), BoxError> {
    let (session, tools) = (Session::new(), service_fn(verbose_tool));
    let tools = tower::ServiceBuilder::new()
        .layer(spendgate::ResultCapLayer::new(20_000))
        .layer(session.tool_layer())
        .service(tools);
    assert!(tools.oneshot(ToolCall::new("search", json!({}))).await?.content.len() <= 20_000);
    Ok(())
}

#[tokio::test]
async fn a_stream_with_no_counts_is_estimated() -> Result<(), BoxError> {
    let (session, chat) = (Session::new(), StreamedChat { question: "Any lamps?".into() });
    let events: Vec<Event> =
        session.model_layer().layer(streaming::model()).oneshot(chat).await?.try_collect().await?;
    assert_eq!((events.len(), events.last()), (3, Some(&Event::Done)));
    assert!(session.metrics().output_tokens > Some(0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_buffer_between_the_layers_loses_no_tokens() -> Result<(), BoxError> {
    let budget = BudgetLayer::new(Budget::new().max_tokens(1_000))?;
    let chaos = ChaosLayer::new(Fault::timeout())?;
    let client = ServiceBuilder::new().layer(budget.clone()).buffer(4).layer(chaos).service(model());
    assert!(client.clone().oneshot(Chat::new("Any lamps?")).await.is_err());
    client.oneshot(Chat::new("Any lamps?")).await?;
    assert_eq!(budget.metrics().total_tokens, Some(240));
    budget.report().assert_pass();
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_clients_own_timeout_ends_a_silence_with_its_own_error() -> Result<(), BoxError> {
    const BODY: &str = r#"{"model": "gpt-4o", "messages": [{"role": "user", "content": "Any lamps?"}]}"#;
    let limit = Duration::from_millis(7_500);
    for builder in [reqwest::Client::builder().timeout(limit), reqwest::Client::builder().read_timeout(limit)]
    {
        let slow = Fault::new(FaultKind::Latency).duration(Duration::from_secs(300));
        let session = Session::builder().replies(Script::new().text("We have four."))?.inject(slow)?.build();
        let (client, started) = (builder.build()?, tokio::time::Instant::now());
        let request = client.post("https://api.openai.com/v1/chat/completions").body(BODY).build()?;
        let error = session.model_layer().layer(client).oneshot(request).await.unwrap_err();
        assert!(error.downcast_ref().is_some_and(reqwest::Error::is_timeout) && started.elapsed() == limit);
    }
    Ok(())
}
