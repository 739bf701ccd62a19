//! Keeps the ledger of a run in progress. Every source of records goes through here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::races::{Contest, Races};
use super::{Embedded, Forest, Lack, Mask, Masker, Recording, RunSoFar, Vectors};
use crate::cost::Estimator;
use crate::ledger::{
    Agent, Answer, Bill, BlockKind, Failure, Fit, Interner, Ledger, MAIN_AGENT, Record, RecordKind, Reply,
    Request, Source, UNNAMED_AGENT,
};
use crate::util::Digest;

/// A request, as it arrives.
#[derive(Clone, Debug, Default)]
pub struct Arrival {
    pub kind: RecordKind,
    pub request: Request,
    pub sender: Option<Sender>,
    pub upstream: String,
    /// The headers that a provider may act on, each with a digest of its value.
    pub headers: Vec<(String, Digest)>,
    /// Since the run's first request.
    pub started: Duration,
    /// How many requests the run has had before it, in all of its cases.
    pub sequence: u64,
}

/// Who a request says that it is from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    pub id: String,
    pub parent: Option<String>,
    pub name: Option<String>,
    pub is_main: bool,
    /// The id differs on every run, so the recording's id for this agent is used instead.
    pub is_random: bool,
}

#[derive(Debug)]
pub struct LedgerBuilder {
    ledger: Ledger,
    recording: Option<Arc<Recording>>,
    /// What is taken out of each request, so that it can be compared with the recording.
    lacks: BTreeSet<Lack>,
    /// A conversation is answered only if it begins with the question of a recorded one.
    needs_own_questions: bool,
    forests: HashMap<RecordKind, Box<Forest>>,
    interner: Interner,
    masker: Masker,
    races: Races,
    estimator: Arc<Estimator>,
    /// From the ids that senders give to the ids in the ledger.
    agent_ids: HashMap<String, String>,
    agent_of_call: HashMap<u32, String>,
    /// The ids of the agents in the ledger and in the recording.
    taken_ids: HashSet<String>,
    /// The position of each of the recording's agents.
    recorded_agents: HashMap<String, usize>,
    /// The ids of the agents in the ledger.
    listed_ids: HashSet<String>,
}

impl LedgerBuilder {
    /// With a recording, calls are numbered by it and each request is fitted to it.
    pub fn new(recording: Option<Arc<Recording>>, masks: Vec<Mask>) -> Self {
        let estimator = recording.as_ref().map(|recording| recording.estimator()).unwrap_or_default();
        let recorded_agents = recording.iter().flat_map(|recording| &recording.ledger().agents);
        Self {
            ledger: Ledger::default(),
            taken_ids: recorded_agents.clone().map(|agent| agent.id.clone()).collect(),
            recorded_agents: recorded_agents.map(|agent| agent.id.clone()).zip(0..).collect(),
            listed_ids: HashSet::new(),
            lacks: recording.as_ref().map(|recording| recording.lacks().clone()).unwrap_or_default(),
            needs_own_questions: false,
            recording,
            forests: HashMap::new(),
            interner: Interner::default(),
            masker: Masker::new(masks),
            races: Races::default(),
            estimator,
            agent_ids: HashMap::new(),
            agent_of_call: HashMap::new(),
        }
    }

    /// For a run that may become a new recording.
    pub fn keep_requests_whole(&mut self) {
        self.lacks.clear();
    }

    /// For a recording that may be another case's, whose replies must not answer a question that is only similar.
    pub fn require_own_questions(&mut self) {
        self.needs_own_questions = true;
    }

    /// Places a request and opens its record. Returns the record's index.
    pub fn open(&mut self, arrival: Arrival) -> usize {
        let Arrival { kind, mut request, sender, upstream, headers, started, sequence } = arrival;
        let stated_timeout = request.timeout_ms.map(Duration::from_millis);
        self.lacks.iter().for_each(|lack| lack.remove_from(&mut request));
        let forest = self
            .forests
            .entry(kind)
            .or_insert_with(|| Box::new(Forest::new(kind, self.recording.clone(), self.needs_own_questions)));
        let parent = forest.parent_of(&mut request, &self.ledger.records);
        // History from before the run is of unknown size, like any attachment by reference.
        if let Some(held) = &request.held_history
            && parent.is_none()
            && !self.lacks.contains(&Lack::Options)
        {
            request.other_options.insert(Request::STORED_HISTORY.into(), held.id().to_owned());
        }
        self.interner.intern(&mut request.prompt);
        let request = Arc::new(request);
        let earlier = parent.map_or(&[][..], |parent| &self.ledger.records[parent].headers);
        let kept = headers.iter().filter(|header| earlier.contains(header));
        let mut record = Record {
            kept_headers: kept.map(|(name, _)| name.clone()).collect(),
            headers,
            kind,
            parent,
            request,
            upstream,
            started,
            sequence,
            ended: started,
            stated_timeout,
            ..Record::default()
        };
        forest.place(
            &mut record,
            &mut RunSoFar { records: &mut self.ledger.records, masker: &mut self.masker },
        );
        if record.attempt == 1 {
            let results = record.request.newest_turn().filter(|block| block.kind() == BlockKind::ToolResult);
            record.tool_results = results.cloned().collect();
        }
        record.agent = self.agent_for(&record, sender);
        // Each case has a ledger, and many make one request.
        if self.ledger.records.is_empty() {
            self.ledger.records.reserve_exact(1);
        }
        self.ledger.records.push(record);
        self.ledger.records.len() - 1
    }

    /// Notes a request on its way to a provider, which may race others for a cache entry.
    pub fn send(&mut self, index: usize) {
        self.races.send(&mut self.ledger.records, index);
    }

    /// The same for a request that this exchange will answer.
    pub fn replay(&mut self, index: usize, exchange: usize) -> Contest {
        let recorded = self.recording.as_ref().map_or(&[][..], |recording| recording.exchanges());
        let record = &mut self.ledger.records[index];
        (record.raced, record.was_alone) = (recorded[exchange].raced, recorded[exchange].was_alone);
        self.races.replay(&mut self.ledger.records, index, recorded)
    }

    /// Answers a request for embeddings, and gives it a place in the recording if it has none.
    pub fn embed(&mut self, index: usize, vectors: &mut Vectors) -> Option<Embedded> {
        let record = &mut self.ledger.records[index];
        let embedded = vectors.answer(&record.request, &mut self.masker)?;
        record.stand_ins = embedded.stand_ins;
        if record.fit.exchange().is_none() {
            record.fit = Fit::Drifted(embedded.exchange);
        }
        Some(embedded)
    }

    /// Notes that a reply has begun, or that none will.
    pub fn begin_reply(&mut self, index: usize) {
        self.races.leave(&self.ledger.records, index);
    }

    /// Settles the agent's side of an attempt. Returns the requests that have turned out to be retries.
    pub fn deliver(
        &mut self,
        index: usize,
        mut reply: Reply,
        failure: Option<Failure>,
        ended: Duration,
    ) -> Vec<usize> {
        self.interner.intern(&mut reply.blocks);
        if failure.is_some() {
            self.begin_reply(index);
        }
        let record = &mut self.ledger.records[index];
        (record.reply, record.failure, record.ended) = (reply, failure, ended);
        let forest = self.forests.get_mut(&record.kind);
        let retries = forest.map(|forest| forest.settle(index, &self.ledger.records)).unwrap_or_default();
        retries.iter().for_each(|&retry| self.ledger.records[retry].retry = true);
        retries
    }

    /// Settles the provider's side of an attempt.
    pub fn bill(&mut self, index: usize, bill: Bill, answer: Option<Answer>) {
        let record = &mut self.ledger.records[index];
        (record.bill, record.answer) = (bill, answer);
        // A replay learns from the recording alone, so that its estimates do not depend on the order of arrival.
        if record.source == Source::Live && record.kind != RecordKind::Tool {
            record.teach(Arc::make_mut(&mut self.estimator));
        }
    }

    /// Hands a record to an agent of the recording, and forgets its own if that has no other.
    pub fn reassign(&mut self, index: usize, agent: &str) {
        let Ledger { records, agents, .. } = &mut self.ledger;
        let former = std::mem::replace(&mut records[index].agent, agent.to_owned());
        self.agent_of_call.insert(records[index].call, agent.to_owned());
        if records.iter().all(|record| record.agent != former) {
            agents.retain(|known| known.id != former);
            self.listed_ids.remove(&former);
        }
    }

    pub fn record(&self, index: usize) -> &Record {
        &self.ledger.records[index]
    }

    pub fn record_mut(&mut self, index: usize) -> &mut Record {
        &mut self.ledger.records[index]
    }

    pub fn estimator(&self) -> &Estimator {
        &self.estimator
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Agents are told apart by what they say, else by the recording, else by conversation.
    fn agent_for(&mut self, record: &Record, sender: Option<Sender>) -> String {
        if record.kind != RecordKind::Llm {
            return sender
                .and_then(|sender| self.agent_ids.get(&sender.id))
                .map_or(MAIN_AGENT, |id| id)
                .to_owned();
        }
        let recorded =
            self.recording.as_ref().zip(record.fit.exchange()).and_then(|(recording, exchange)| {
                let position = self.recorded_agents.get(&recording.exchanges()[exchange].agent)?;
                recording.ledger().agents.get(*position)
            });
        let agent = match sender {
            Some(sender) => {
                let id = match recorded.filter(|_| sender.is_random) {
                    _ if sender.is_main => MAIN_AGENT,
                    Some(recorded) => &recorded.id,
                    None => &sender.id,
                };
                let id = self.agent_ids.entry(sender.id.clone()).or_insert_with(|| id.to_owned()).clone();
                let parent =
                    sender.parent.map(|parent| self.agent_ids.get(&parent).cloned().unwrap_or(parent));
                Agent { id, parent, name: sender.name }
            }
            None => {
                let continued = record.parent.map(|parent| &self.ledger.records[parent].agent);
                if let Some(id) = continued.or(self.agent_of_call.get(&record.call)) {
                    return id.clone();
                }
                recorded.cloned().unwrap_or_else(|| self.new_conversation())
            }
        };
        let id = agent.id.clone();
        self.agent_of_call.insert(record.call, id.clone());
        if self.listed_ids.insert(id.clone()) {
            self.taken_ids.insert(id.clone());
            self.ledger.agents.push(agent);
        }
        id
    }

    fn new_conversation(&self) -> Agent {
        let taken = &self.taken_ids;
        if !taken.contains(MAIN_AGENT) {
            return Agent { id: MAIN_AGENT.into(), parent: None, name: None };
        }
        Agent {
            id: format!("{UNNAMED_AGENT}{}", taken.len() + 1),
            parent: Some(MAIN_AGENT.into()),
            name: None,
        }
    }
}
