//! Prints the microseconds that one call takes, bare and behind each layer. `ci/bench` runs it.

use std::time::Instant;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use serde_json::json;
use spendgate::{Budget, BudgetLayer, ChaosLayer, Fault, Session, ToolCall, ToolResult};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

const CALLS: usize = 20_000;
const REPLY: &str = r#"{"model":"gpt-4o","choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":"I have refunded it."}}],"usage":{"prompt_tokens":250,"completion_tokens":6}}"#;

type Request = http::Request<Full<Bytes>>;

/// A request of about 1 KB that no other call has made.
fn request(number: usize) -> Request {
    let messages = json!([
        { "role": "system", "content": "You are a shop's clerk. ".repeat(40) },
        { "role": "user", "content": format!("Refund order {number}.") },
    ]);
    let body = json!({ "model": "gpt-4o", "messages": messages }).to_string();
    http::Request::post("https://api.openai.com/v1/chat/completions").body(body.into()).expect("it is valid")
}

fn print(name: &str, started: Instant) {
    println!("{name}\t{}", started.elapsed().as_secs_f64() * 1e6 / CALLS as f64);
}

async fn time<S, B>(name: &str, mut client: S, mut after_each: impl FnMut()) -> Result<(), BoxError>
where
    S: Service<Request, Response = http::Response<B>, Error = BoxError>,
    B: http_body::Body<Error: Into<BoxError>>,
{
    let requests = Vec::from_iter((0..CALLS).map(request));
    let started = Instant::now();
    for request in requests {
        let response = client.ready().await?.call(request).await?;
        assert_eq!(response.into_body().collect().await.map_err(Into::into)?.to_bytes(), REPLY);
        after_each();
    }
    print(name, started);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let provider = service_fn(async |request: Request| {
        // A provider reads what it is sent, if only to find the model.
        let _: serde_json::Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
        Ok::<_, BoxError>(http::Response::new(Full::<Bytes>::from(REPLY)))
    });
    let budget = || BudgetLayer::new(Budget::new().max_cost(1e6));
    // It is armed, and its call never comes.
    let chaos = || ChaosLayer::new(Fault::timeout().call(u32::MAX));

    time("A bare service", provider, || ()).await?;
    time("`ChaosLayer`", chaos()?.layer(provider), || ()).await?;
    time("`BudgetLayer`, with a cap on cost", budget()?.layer(provider), || ()).await?;
    time("Both", budget()?.layer(chaos()?.layer(provider)), || ()).await?;
    for (name, session) in [
        ("A session", Session::new()),
        ("A session of totals only", Session::builder().totals_only().build()),
    ] {
        time(name, session.model_layer().layer(provider), || ()).await?;
        assert_eq!(session.metrics().total_tokens, Some(256 * CALLS as u64));
    }
    let session = Session::new();
    let poll = || assert!(session.metrics().cost_usd.is_some());
    time("A session, with `metrics()` after each call", session.model_layer().layer(provider), poll).await?;

    let tool = service_fn(async |_: ToolCall| Ok::<_, BoxError>(ToolResult::ok("Refunded.")));
    let (mut tool, started) = (Session::new().tool_layer().layer(tool), Instant::now());
    for number in 0..CALLS {
        tool.ready().await?.call(ToolCall::new("refund", json!({ "order": number }))).await?;
    }
    print("A session's tool layer", started);
    Ok(())
}
