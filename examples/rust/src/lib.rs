//! A refund agent on `async-openai`. Its two clients are Tower services, so a test can put layers around them.

pub mod shop;

use std::sync::LazyLock;
use std::time::Duration;

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use async_openai::middleware::retry::OpenAIRetryLayer;
use async_openai::types::chat::{
    ChatCompletionMessageToolCalls, ChatCompletionResponseMessage, CreateChatCompletionRequest, FinishReason,
};
use serde_json::{Value, json};
use spendgate::{ResultCapLayer, ToolCall, ToolError, ToolResult};
use tower::{BoxError, Layer, Service, ServiceExt};

const SYSTEM_PROMPT: &str = include_str!("../../system_prompt.txt");
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RESULT_BYTES: usize = 2_000;
/// A model that never stops calling tools must not be able to spend without limit.
const MAX_TURNS: usize = 6;
const MAX_BAD_CALLS: usize = 2;

/// The plain HTTP client.
pub fn http_client() -> reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        #[allow(deprecated, reason = "ring builds with no tool but a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        reqwest::Client::new()
    });
    CLIENT.clone()
}

/// An OpenAI client on `http`. The SDK's retries go on top, so that `http` sees each attempt.
pub fn openai<H>(http: H) -> Client<OpenAIConfig>
where
    H: Service<reqwest::Request, Response = reqwest::Response, Error: Into<BoxError>, Future: Send>,
    H: Clone + Send + Sync + 'static,
{
    let transport = tower::service_fn(move |factory: HttpRequestFactory| {
        let http = tower::timeout::Timeout::new(http.clone(), TIMEOUT);
        let unboxed = |error: BoxError| match error.downcast() {
            Ok(own) => OpenAIError::Reqwest(*own),
            Err(other) => OpenAIError::Boxed(other),
        };
        async move { http.oneshot(factory.build().await?).await.map_err(unboxed) }
    });
    Client::build(http_client(), OpenAIConfig::default())
        .with_http_service(OpenAIRetryLayer::default().layer(transport))
}

/// Handles a customer's request, and returns the answer for them.
pub async fn handle<T>(task: &str, model: Client<OpenAIConfig>, tools: T) -> Result<String, BoxError>
where
    T: Service<ToolCall, Response = ToolResult, Error = BoxError, Future: Send + 'static> + Clone,
{
    let tools = ResultCapLayer::new(MAX_RESULT_BYTES).layer(tools);
    let mut messages = vec![
        json!({ "role": "system", "content": SYSTEM_PROMPT }),
        json!({ "role": "user", "content": task }),
    ];
    let mut bad_calls = 0;
    for _ in 0..MAX_TURNS {
        let reply = ask(&model, &messages).await?;
        let Some(calls) = reply.tool_calls else {
            return reply.content.filter(|text| !text.is_empty()).ok_or("the model said nothing".into());
        };
        messages.push(json!({ "role": "assistant", "content": reply.content, "tool_calls": calls }));
        for call in calls {
            let ChatCompletionMessageToolCalls::Function(call) = call else { continue };
            let arguments = serde_json::from_str(&call.function.arguments)?;
            let result = run_tool(tools.clone(), ToolCall::new(call.function.name, arguments)).await?;
            bad_calls += usize::from(result.is_error);
            messages.push(json!({ "role": "tool", "tool_call_id": call.id, "content": result.content }));
        }
        if bad_calls > MAX_BAD_CALLS {
            return Err("the model keeps calling tools wrongly".into());
        }
    }
    Err(format!("no answer after {MAX_TURNS} turns").into())
}

/// The SDK retries error statuses by itself, but not a reply that is lost or is not JSON.
async fn ask(
    model: &Client<OpenAIConfig>,
    messages: &[Value],
) -> Result<ChatCompletionResponseMessage, BoxError> {
    let request = json!({ "model": "gpt-4o", "messages": messages, "tools": shop::definitions() });
    let request: CreateChatCompletionRequest = serde_json::from_value(request)?;
    let response = match model.chat().create(request.clone()).await {
        Err(OpenAIError::Boxed(_) | OpenAIError::Reqwest(_) | OpenAIError::JSONDeserialize(..)) => {
            tokio::time::sleep(Duration::from_millis(500)).await;
            model.chat().create(request).await?
        }
        response => response?,
    };
    let choice = response.choices.into_iter().next().ok_or("the reply has no choices")?;
    match choice.finish_reason {
        Some(FinishReason::Stop | FinishReason::ToolCalls) => Ok(choice.message),
        reason => Err(format!("the model gave no usable reply ({reason:?})").into()),
    }
}

/// A rate-limited call did not run, so it is safe to send again. One that timed out may have run.
async fn run_tool<T>(tools: T, call: ToolCall) -> Result<ToolResult, BoxError>
where
    T: Service<ToolCall, Response = ToolResult, Error = BoxError> + Clone,
{
    let mut outcome = tools.clone().oneshot(call.clone()).await;
    if let Some(ToolError::RateLimited { retry_after }) =
        outcome.as_ref().err().and_then(|error| error.downcast_ref())
    {
        tokio::time::sleep(*retry_after).await;
        outcome = tools.oneshot(call).await;
    }
    let result = outcome?;
    serde_json::from_str::<Value>(&result.content).map_err(|_| "a tool's result is not JSON")?;
    Ok(result)
}
