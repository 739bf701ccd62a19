//! The same client for replies that are streamed.

use futures_util::stream::{self, BoxStream, StreamExt};
use spendgate::{Delta, Finish, ModelError, Prompt, StreamRequest};
use tower::util::BoxCloneService;

use crate::Failure;

#[derive(Clone, Debug)]
pub struct StreamedChat {
    pub question: String,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Words(String),
    Done,
}

impl StreamRequest for StreamedChat {
    type Chunk = Event;
    type Error = Failure;

    fn prompt(&self) -> Prompt {
        Prompt::new("gpt-4o").user(&self.question)
    }

    fn deltas(event: &Event) -> Vec<Delta> {
        match event {
            Event::Words(words) => vec![Delta::Text(words.clone())],
            Event::Done => vec![Delta::End { finish: Finish::Done, usage: None }],
        }
    }

    fn chunk(delta: Delta) -> Option<Event> {
        match delta {
            Delta::Text(words) => Some(Event::Words(words)),
            Delta::End { finish: Finish::Done, .. } => Some(Event::Done),
            _ => None,
        }
    }

    fn error(error: ModelError) -> Failure {
        Failure::Other(error.to_string())
    }
}

/// Stands in for a provider.
pub fn model() -> BoxCloneService<StreamedChat, BoxStream<'static, Result<Event, Failure>>, Failure> {
    let events = || [Event::Words("We have ".into()), Event::Words("four.".into()), Event::Done];
    BoxCloneService::new(tower::service_fn(
        move |_| async move { Ok(stream::iter(events()).map(Ok).boxed()) },
    ))
}
