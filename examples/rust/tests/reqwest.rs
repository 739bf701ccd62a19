//! A plain `reqwest` client behind the model layer.

use refund_agent::{http_client, openai};
use serde_json::{Value, json};
use spendgate::Session;
use tower::{BoxError, Layer, ServiceExt};

#[tokio::test]
async fn a_request_sent_through_the_layer_is_metered() -> Result<(), BoxError> {
    let session = Session::builder().script("[[reply]]\ntext = \"Refunded.\"")?.build();
    let body = json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": "Refund order A1" }] });
    let client = http_client();

    let http = session.model_layer().layer(client.clone());
    let request = client.post("https://api.openai.com/v1/chat/completions").body(body.to_string()).build()?;
    let response = http.oneshot(request).await?.error_for_status()?;

    let reply: Value = serde_json::from_slice(&response.bytes().await?)?;
    assert_eq!(reply["choices"][0]["message"]["content"], "Refunded.");
    assert_eq!(session.metrics().requests, 1);
    Ok(())
}

#[tokio::test]
async fn the_sdk_still_retries_a_refused_connection() -> Result<(), BoxError> {
    let closed = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let session = Session::new();
    let to_the_closed_port = move |mut request: reqwest::Request| {
        *request.url_mut() = format!("http://{closed}/v1/chat/completions").parse().unwrap();
        request
    };
    let client = openai(session.model_layer().layer(http_client()).map_request(to_the_closed_port));
    let request = json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": "Hello" }] });
    assert!(client.chat().create(serde_json::from_value(request)?).await.is_err());
    assert_eq!(session.metrics().requests, 4);
    Ok(())
}
