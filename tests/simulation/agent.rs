//! The agent under test. The same code runs behind spendgate and, to find the truth, straight against the model.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::json;
use spendgate::{ToolCall, ToolResult};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::model::{self, Bill, Reply, Request, Stamp};
use crate::project::{Call, OnError, Project, SiteKind, Test, Trait};
use crate::provider::Connection;
use crate::service::Page;
use crate::text::{Question, words};

const MAX_TURNS: usize = 6;

/// A request that was answered.
#[derive(Clone, Debug)]
pub(crate) struct Exchange {
    pub(crate) question: Question,
    /// The digest of the request.
    pub(crate) request: u64,
    /// The reply that the agent got. An embedding has none.
    pub(crate) stamp: Option<Stamp>,
    /// What the model would bill for it.
    pub(crate) bill: Bill,
}

/// What one case did in one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Transcript {
    pub(crate) exchanges: Vec<Exchange>,
    /// The question and the input tokens of each request that it has sent, whether or not that was answered.
    pub(crate) asked: Vec<(Question, u64)>,
    /// The calls that got no answer in the end.
    pub(crate) unanswered: usize,
    pub(crate) met_broken_tool: bool,
    pub(crate) has_passed: bool,
}

/// Why a test ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Raised {
    NoAnswer,
    Assertion,
}

/// The vector of each document. It is empty if they could not be embedded.
pub(crate) type Index = Vec<Vec<f32>>;

pub(crate) struct Agent<'a> {
    pub(crate) project: &'a Project,
    /// Without one, the model answers directly.
    pub(crate) connection: Option<Connection>,
    pub(crate) has_broken_tool: bool,
    pub(crate) transcript: &'a RefCell<Transcript>,
}

impl Agent<'_> {
    pub(crate) async fn build_index(&self) -> Result<Index, Raised> {
        let documents = Vec::from_iter((0..model::TOPICS).map(|topic| self.document(topic)));
        Ok(self.embed(Question::INDEX, &documents).await?.unwrap_or_default())
    }

    /// Makes up to `max_calls` of a test's calls.
    pub(crate) async fn run_test(&self, test: &Test, index: &Index, max_calls: usize) -> Result<(), Raised> {
        if self.project.has(Trait::OpensAlike) && !test.calls.is_empty() {
            let call = Call { site: 0, question: Question::GREETING, notes: 0 };
            self.chat(&self.first_request(&call)).await?;
        }
        for call in test.calls.iter().take(max_calls) {
            let mut request = self.first_request(call);
            match self.project.site_of(call).kind {
                SiteKind::Tool { version, result_words, digests } => {
                    request.tool = Some(format!("lookup_v{version}"));
                    self.use_tool(request, result_words, digests).await?;
                    continue;
                }
                SiteKind::Search => {
                    request.system += &self.search(call.question, &request.user, index).await?
                }
                SiteKind::Structured => {
                    request.schema = Some(format!("part{}", call.site % self.project.sites.len()));
                }
                SiteKind::Chat | SiteKind::Cacheable { .. } => {}
            }
            self.chat(&request).await?;
        }
        Ok(())
    }

    fn first_request(&self, call: &Call) -> Request {
        let site = self.project.site_of(call);
        Request {
            model: site.model,
            system: format!(
                "You work for a shop.{}{}",
                site.style.sentence(),
                words(100 + site.role, site.words)
            ),
            marks_cache: site.kind == SiteKind::Cacheable { is_marked: true },
            user: call.question.sentence() + &words(call.question.0, call.notes),
            tool: None,
            schema: None,
            turns: Vec::new(),
        }
    }

    fn document(&self, topic: usize) -> String {
        format!("Policy {topic}{}", words(200 + topic, self.project.documents[topic]))
    }

    /// The text to quote for a question.
    async fn search(&self, question: Question, text: &str, index: &Index) -> Result<String, Raised> {
        let Some(vectors) = self.embed(question, &[text.to_owned()]).await? else { return Ok(String::new()) };
        let nearness = |topic: &usize| index[*topic].iter().zip(&vectors[0]).map(|(a, b)| a * b).sum::<f32>();
        let nearest = (0..index.len()).max_by(|a, b| nearness(a).total_cmp(&nearness(b)));
        Ok(nearest.map(|topic| format!(" {}", self.document(topic))).unwrap_or_default())
    }

    async fn use_tool(&self, mut request: Request, result_words: usize, digests: bool) -> Result<(), Raised> {
        while let Some(reply @ Reply { tool: Some(_), .. }) = self.chat(&request).await? {
            if reply.tool != request.tool || request.turns.len() == MAX_TURNS {
                return Err(Raised::Assertion);
            }
            let (question, page) = (Question::starting(&request.user), request.turns.len());
            let wanted = Page { number: 300 + 10 * question.0 + page, words: result_words };
            let found = self.fetch(wanted).await?;
            let result = self.call_tool(&reply, found.clone().unwrap_or("Nothing was found.".into())).await;
            if digests && found.is_some() && !self.has_broken_tool {
                let text = wanted.text();
                let user = format!("{} Digest page {page}.{text}", question.sentence());
                let system = "You digest pages.".to_owned();
                self.chat(&Request { system, user, tool: None, turns: Vec::new(), ..request.clone() })
                    .await?;
            }
            request.turns.push((reply, result));
        }
        Ok(())
    }

    async fn fetch(&self, page: Page) -> Result<Option<String>, Raised> {
        match &self.connection {
            Some(connection) if self.project.has(Trait::FetchesPages) => {
                self.persist(async || connection.service.fetch(&connection.session_of_case(), page).await)
                    .await
            }
            _ => Ok(Some(page.found())),
        }
    }

    async fn call_tool(&self, reply: &Reply, page: String) -> String {
        self.transcript.borrow_mut().met_broken_tool |= self.has_broken_tool;
        let result = match self.has_broken_tool {
            true => ToolResult::error("Error: 401 Unauthorized, invalid API key"),
            false => ToolResult::ok(page),
        };
        match &self.connection {
            Some(connection) if self.project.has(Trait::MetersTools) => {
                let session = connection.session_of_case();
                let tool =
                    service_fn(move |_: ToolCall| std::future::ready(Ok::<_, BoxError>(result.clone())));
                let name = reply.tool.clone().unwrap_or_default();
                let call = ToolCall::new(name, json!({ "query": reply.stamp.to_string() }));
                let result = session.tool_layer().layer(tool).oneshot(call).await;
                result.map_or_else(|error| format!("Error: {error}"), |result| result.content)
            }
            _ => result.content,
        }
    }

    async fn chat(&self, request: &Request) -> Result<Option<Reply>, Raised> {
        let (own, bill) = model::answer(request);
        let question = own.stamp.question;
        self.transcript.borrow_mut().asked.push((question, bill.input));
        let reply = match &self.connection {
            Some(connection) => self.persist(async || connection.chat(request).await).await?,
            None => Some(own),
        };
        if let Some(Reply { stamp, .. }) = reply {
            let exchange = Exchange { question, request: model::digest(request), stamp: Some(stamp), bill };
            self.transcript.borrow_mut().exchanges.push(exchange);
            if stamp.question != question && self.project.has(Trait::ChecksAnswers) {
                return Err(Raised::Assertion);
            }
        }
        Ok(reply)
    }

    async fn embed(&self, question: Question, texts: &[String]) -> Result<Option<Index>, Raised> {
        let (own, bill) = model::embed(texts);
        self.transcript.borrow_mut().asked.push((question, bill.input));
        let vectors = match &self.connection {
            Some(connection) => self.persist(async || connection.embed(question, texts).await).await?,
            None => Some(own),
        };
        if vectors.is_some() {
            let exchange = Exchange { question, request: model::digest(&texts), stamp: None, bill };
            self.transcript.borrow_mut().exchanges.push(exchange);
        }
        Ok(vectors)
    }

    /// Sends a request as often as the agent would. `None` means that it goes on without the answer.
    async fn persist<T>(&self, send: impl AsyncFn() -> Option<T>) -> Result<Option<T>, Raised> {
        let mut answer = send().await;
        for wait in [100, 200] {
            if answer.is_none() && self.project.on_error == OnError::Retry {
                tokio::time::sleep(Duration::from_millis(wait)).await;
                answer = send().await;
            }
        }
        self.transcript.borrow_mut().unanswered += usize::from(answer.is_none());
        match answer {
            None if self.project.on_error == OnError::Raise => Err(Raised::NoAnswer),
            answer => Ok(answer),
        }
    }
}
