//! A client that streams its own types, a provider for it, and an agent. They run in a test and in `test-clerk`.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use spendgate::{Delta, Finish, ModelError, Prompt, Session, StreamRequest, Usage};
use tokio::time::{sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};

pub const ANSWER: &str = "We have four lamps, and two more are on their way.";
/// How long the provider takes over each word.
pub const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Question {
    pub rules: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The client's own, which no delta describes.
    Ping,
    Words(String),
    Call {
        name: String,
        arguments: String,
    },
    Stop {
        is_whole: bool,
        tokens: [u64; 2],
    },
}

pub type Events = BoxStream<'static, Result<Event, ModelError>>;

impl StreamRequest for Question {
    type Chunk = Event;
    type Error = ModelError;

    fn prompt(&self) -> Prompt {
        Prompt::new("gpt-4o").system(&self.rules).user("Any lamps?")
    }

    fn deltas(event: &Event) -> Vec<Delta> {
        Vec::from_iter(match event.clone() {
            Event::Ping => None,
            Event::Words(words) => Some(Delta::Text(words)),
            Event::Call { name, arguments } => Some(Delta::ToolCall { index: 0, id: None, name, arguments }),
            Event::Stop { is_whole, tokens: [input, output] } => Some(Delta::End {
                finish: if is_whole { Finish::Done } else { Finish::Truncated },
                usage: Some(Usage::new(input, output)),
            }),
        })
    }

    fn chunk(delta: Delta) -> Option<Event> {
        match delta {
            Delta::Text(words) => Some(Event::Words(words)),
            Delta::ToolCall { name, arguments, .. } => Some(Event::Call { name, arguments }),
            Delta::End { finish: finish @ (Finish::Done | Finish::Truncated), usage } => {
                let Usage { input_tokens, output_tokens, .. } = usage.unwrap_or_default();
                Some(Event::Stop { is_whole: finish == Finish::Done, tokens: [input_tokens, output_tokens] })
            }
            _ => None,
        }
    }

    fn error(error: ModelError) -> ModelError {
        error
    }
}

/// A provider that tells `bill` the tokens of each reply.
pub fn provider(
    bill: impl Fn(u64) + Clone + Send + Sync + 'static,
) -> BoxCloneSyncService<Question, Events, ModelError> {
    BoxCloneSyncService::new(tower::service_fn(move |question: Question| {
        let tokens = [question.rules.len() as u64 / 4 + 12, 13];
        bill(tokens[0] + tokens[1]);
        let words = ANSWER.split_inclusive(' ').map(|words| Event::Words(words.into()));
        let events = [Event::Ping].into_iter().chain(words).chain([Event::Stop { is_whole: true, tokens }]);
        let slowly = stream::iter(events).then(|event| async {
            sleep(PAUSE).await;
            Ok(event)
        });
        std::future::ready(Ok(slowly.boxed()))
    }))
}

/// The default is a careful agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clerk {
    pub more_rules: String,
    pub more_retries: u32,
    pub has_no_timeout: bool,
    pub trusts_unfinished_streams: bool,
}

impl Clerk {
    pub async fn answer(
        &self,
        session: Session,
        provider: BoxCloneSyncService<Question, Events, ModelError>,
    ) -> Result<String, ModelError> {
        let model = session.model_layer().layer(provider);
        let question = Question { rules: format!("You are the clerk of a lamp shop. {}", self.more_rules) };
        let patience = Duration::from_secs(if self.has_no_timeout { 1 << 30 } else { 20 });
        let mut retries = 0;
        loop {
            let attempt = async { self.read(model.clone().oneshot(question.clone()).await?).await };
            let wait = match timeout(patience, attempt).await.unwrap_or(Err(ModelError::TimedOut)) {
                Err(error) if retries == 2 + self.more_retries => return Err(error),
                Err(ModelError::RateLimited { retry_after: Some(wait) }) => wait,
                Err(ModelError::TimedOut | ModelError::Malformed | ModelError::Server) => {
                    Duration::from_secs(1 << retries)
                }
                outcome => return outcome,
            };
            sleep(wait).await;
            retries += 1;
        }
    }

    async fn read(&self, mut events: Events) -> Result<String, ModelError> {
        let mut text = String::new();
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Words(words) => text += &words,
                Event::Stop { is_whole: true, .. } if !text.is_empty() => return Ok(text),
                Event::Ping => {}
                Event::Stop { .. } | Event::Call { .. } => return Err(ModelError::BadRequest),
            }
        }
        if self.trusts_unfinished_streams { Ok(text) } else { Err(ModelError::Malformed) }
    }
}
