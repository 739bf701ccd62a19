//! The simulated model. Its reply and its bill are functions of the request, and share no code with the product.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::text::{Question, tokens};

pub(crate) const EMBEDDING_MODEL: &str = "text-embedding-3-small";
/// The number of documents that a search chooses from.
pub(crate) const TOPICS: usize = 3;
const DIMENSIONS: usize = 8;
const REASONING_TOKENS: u64 = 300;
const CACHE_MINIMUM: u64 = 1024;
const CACHE_READ: f64 = 0.1;
const CACHE_WRITE: f64 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Model {
    Small,
    Large,
    Reasoning,
    /// It speaks Anthropic's dialect, and caches a system prompt that is marked.
    Caching,
    Embedding,
}

impl Model {
    pub(crate) const ALL: [Self; 5] =
        [Self::Small, Self::Large, Self::Reasoning, Self::Caching, Self::Embedding];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Small => "gpt-4o-mini",
            Self::Large => "gpt-4o",
            Self::Reasoning => "o3-mini",
            Self::Caching => "claude-sonnet-4-5",
            Self::Embedding => EMBEDDING_MODEL,
        }
    }

    /// Dollars for a million tokens of input and of output. They are high, so that a short run can reach a cap.
    fn rates(self) -> (f64, f64) {
        match self {
            Self::Small => (5.0, 20.0),
            Self::Large => (75.0, 300.0),
            Self::Reasoning => (40.0, 160.0),
            Self::Caching => (20.0, 100.0),
            Self::Embedding => (2.0, 0.0),
        }
    }

    /// The model's table in `spendgate.toml`.
    pub(crate) fn price_table(self) -> String {
        let (input, output) = self.rates();
        format!(
            "[prices.\"{}\"]\ninput_mtok = {input}\noutput_mtok = {output}\ncache_read_mtok = {}\ncache_write_mtok = {}\n",
            self.name(),
            input * CACHE_READ,
            input * CACHE_WRITE
        )
    }
}

/// A sentence in a system prompt, to which the model reacts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    /// It changes nothing about the replies.
    Polite,
    Concise,
    Thorough,
}

impl Style {
    pub(crate) fn sentence(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Polite => " Be polite.",
            Self::Concise => " Be concise.",
            Self::Thorough => " Be thorough.",
        }
    }

    /// The tokens of a reply that would otherwise have `plain` of them.
    fn react(system: &str, plain: u64) -> u64 {
        if system.contains(Self::Concise.sentence()) {
            plain / 4
        } else if system.contains(Self::Thorough.sentence()) {
            plain * 4
        } else {
            plain
        }
    }
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Request {
    pub(crate) model: Model,
    pub(crate) system: String,
    pub(crate) marks_cache: bool,
    pub(crate) user: String,
    pub(crate) tool: Option<String>,
    /// The one field of the output schema.
    pub(crate) schema: Option<String>,
    /// The model's earlier calls of the tool, each with its result.
    pub(crate) turns: Vec<(Reply, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reply {
    pub(crate) stamp: Stamp,
    /// The tool that it calls.
    pub(crate) tool: Option<String>,
}

/// The text of a reply, which says what it is a reply to. It can be searched for in the stored files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    pub(crate) question: Question,
    /// The turn of the conversation. The digests of a tool's pages count from `FIRST_DIGEST`.
    step: usize,
}

const FIRST_DIGEST: usize = 10;

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "answer {} step {} done", self.question.0, self.step)
    }
}

impl Stamp {
    /// Stands for a reply that has no stamp, and so answers no question.
    pub(crate) const NEVER_SAID: Self = Self { question: Question::INDEX, step: 0 };

    pub(crate) fn find(text: &str) -> Option<Self> {
        let (question, rest) = text.split_once("answer ")?.1.split_once(" step ")?;
        Some(Self { question: Question(question.parse().ok()?), step: rest.split(' ').next()?.parse().ok()? })
    }
}

/// What one request is billed for, whatever the cache holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bill {
    pub(crate) model: Model,
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) cached: Option<Prefix>,
}

/// The start of a prompt that the cache can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Prefix {
    digest: u64,
    pub(crate) tokens: u64,
}

impl Bill {
    /// The dollars that it costs if it pays for this share of its prefix's write, and reads the rest.
    pub(crate) fn cost(&self, share_of_write: f64) -> f64 {
        let (input, output) = self.model.rates();
        let cached = self.cached.map_or(0, |prefix| prefix.tokens);
        let cached_rate = CACHE_READ + share_of_write * (CACHE_WRITE - CACHE_READ);
        (input * ((self.input - cached) as f64 + cached as f64 * cached_rate) + output * self.output as f64)
            / 1e6
    }

    pub(crate) fn reasoning(&self) -> u64 {
        if self.model == Model::Reasoning { REASONING_TOKENS } else { 0 }
    }
}

pub(crate) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The size of a reply depends on the question and the style alone, so any other edit of a prompt can be priced.
pub(crate) fn answer(request: &Request) -> (Reply, Bill) {
    let question = Question::starting(&request.user);
    let page = request.user.split_once("Digest page ").and_then(|(_, rest)| rest[..1].parse::<usize>().ok());
    let step = page.map_or(request.turns.len(), |page| FIRST_DIGEST + page);
    let tool_calls = if question.0.is_multiple_of(5) { 3 } else { 1 };
    let tool = if step < tool_calls { request.tool.clone() } else { None };

    let system = tokens(&request.system) + 4;
    let definitions = 30 * u64::from(request.tool.is_some()) + 20 * u64::from(request.schema.is_some());
    let history: u64 = request.turns.iter().map(|(_, result)| 24 + tokens(result)).sum();
    let is_cached = request.marks_cache && system >= CACHE_MINIMUM;
    let mut bill = Bill {
        model: request.model,
        input: system + definitions + tokens(&request.user) + 7 + history,
        output: if tool.is_some() || page.is_some() { 16 } else { [10, 12, 25, 150][question.0 % 4] },
        cached: is_cached.then(|| Prefix { digest: digest(&request.system), tokens: system }),
    };
    bill.output = Style::react(&request.system, bill.output) + bill.reasoning();
    (Reply { stamp: Stamp { question, step }, tool }, bill)
}

/// A text's vector points at its topic, which a document names and a question implies.
pub(crate) fn embed(texts: &[String]) -> (Vec<Vec<f32>>, Bill) {
    let vector = |text: &String| {
        let named = text.strip_prefix("Policy ").and_then(|rest| rest[..1].parse().ok());
        let topic = named.unwrap_or_else(|| Question::starting(text).0 % TOPICS);
        (0..DIMENSIONS).map(|axis| if axis == topic { 1.0 } else { 0.0 }).collect()
    };
    let input = texts.iter().map(|text| tokens(text)).sum();
    (texts.iter().map(vector).collect(), Bill { model: Model::Embedding, input, output: 0, cached: None })
}
