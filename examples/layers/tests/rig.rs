//! A rig provider behind the model layer.

use rig_core::completion::CompletionRequest;
use rig_core::providers::openai::{OpenAI, OpenAIConfig};
use spendgate::{Breaker, RigClient, Script, Session};
use tower::{BoxError, Layer};

const KEY: &str = "no key: the replies are scripted";

fn script() -> Script {
    Script::new().text("Refunded.").text("Shipped.")
}

fn client(session: &Session) -> OpenAI {
    let http = RigClient::new(session.model_layer().layer(reqwest::Client::new()));
    OpenAIConfig::new(KEY).connect(http)
}

#[tokio::test]
async fn plain_and_streamed_calls_are_metered() -> Result<(), BoxError> {
    let session = Session::builder().replies(script())?.build();
    let openai = client(&session);
    let plain = openai.chat("gpt-4o").call(CompletionRequest::new("Refund order A1")).await?;
    let streamed =
        openai.responses("gpt-4o").stream(CompletionRequest::new("Ship order A2"))?.finish().await?;
    assert_eq!([plain.text(), streamed.text()], ["Refunded.", "Shipped."]);
    assert_eq!(session.metrics().requests, 2);
    Ok(())
}

#[tokio::test]
async fn the_breakers_refusal_reaches_rig_as_an_error() -> Result<(), BoxError> {
    let session = Session::builder().replies(script())?.breaker(Breaker::max_requests(1)).build();
    let model = client(&session).chat("gpt-4o");
    model.call(CompletionRequest::new("Refund order A1")).await?;
    let refused = model.call(CompletionRequest::new("Ship order A2")).await.unwrap_err();
    assert!(format!("{refused:?}").contains("insufficient_quota"), "{refused:?}");
    Ok(())
}
