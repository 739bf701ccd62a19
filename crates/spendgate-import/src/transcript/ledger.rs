//! Makes one ledger of a run's transcripts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use spendgate_core::util::text;
use spendgate_core::{
    Agent, Basis, Bill, Block, BlockKind, Charge, Ledger, MAIN_AGENT, Record, RecordKind, Reply, Request,
    Source,
};

use super::Transcript;
use super::call::{Call, Thread};
use super::piece::hash;

/// The agent that gets the spend that could have been any agent's.
const UNATTRIBUTED: &str = "unattributed";

/// Where one agent's conversation stands.
#[derive(Default)]
struct Conversation {
    last_reply: Option<usize>,
    /// The conversation has been compacted since that reply.
    is_compacted: bool,
    /// The call and attempt that failed, if nothing has been answered since.
    failing: Option<(u32, u32)>,
    /// The tool calls that have no result yet, by the hash of their id.
    open_tools: BTreeMap<u128, Arc<Block>>,
}

#[derive(Default)]
struct Builder {
    ledger: Ledger,
    conversations: Vec<Conversation>,
    /// A transcript does not hold the prompts, so one request stands for all those to a model.
    requests: BTreeMap<String, Arc<Request>>,
    calls: u32,
    start: Option<Timestamp>,
}

pub(super) fn of(transcripts: Vec<Transcript>) -> Ledger {
    let mut builder = Builder::default();
    let top = &transcripts[0];
    // A subagent that is read without its parent is the top of its own run.
    let top_agent = if top.spawned_by.is_some() {
        top.threads.first().and_then(|thread| thread.agent.clone())
    } else {
        None
    };
    let mut timeline = Vec::new();
    let mut unattributed = Vec::new();
    for transcript in transcripts {
        builder.ledger.gaps.extend(transcript.gaps);
        builder.ledger.unread.subagents += transcript.unread.subagents;
        builder.ledger.unread.lines += transcript.unread.lines;
        unattributed.extend(transcript.unattributed);
        for mut thread in transcript.threads {
            thread.calls.retain(|call| !call.is_copy);
            if thread.calls.is_empty() && thread.agent.is_some() {
                continue;
            }
            let agent = builder.agent(&thread, top_agent.as_deref());
            // An agent's own order holds, even where its clock went back.
            let mut latest = None;
            timeline.extend(thread.calls.into_iter().map(|call| {
                latest = latest.max(call.at);
                (latest, agent, call)
            }));
        }
    }
    timeline.sort_by_key(|(time, ..)| *time);
    builder.start = timeline.iter().find_map(|(time, ..)| *time);
    builder.ledger.records.reserve_exact(timeline.len() + unattributed.len());
    timeline.into_iter().for_each(|(time, agent, call)| builder.add(time, agent, call));
    builder.note_cut_replies();
    (1..).zip(unattributed).for_each(|(number, charge)| builder.add_unattributed(number, charge));
    builder.link_agents();
    builder.ledger
}

impl Builder {
    /// Returns the index of a thread's agent.
    fn agent(&mut self, thread: &Thread, top_agent: Option<&str>) -> usize {
        let id = |id: Option<&str>| id.filter(|&id| Some(id) != top_agent).unwrap_or(MAIN_AGENT).to_owned();
        let own = id(thread.agent.as_deref());
        let parent = (own != MAIN_AGENT).then(|| id(thread.parent.as_deref()));
        self.agent_index(Agent { id: own, parent, name: thread.name.clone() })
    }

    fn agent_index(&mut self, agent: Agent) -> usize {
        self.ledger.agents.iter().position(|known| known.id == agent.id).unwrap_or_else(|| {
            self.ledger.agents.push(agent);
            self.conversations.push(Conversation::default());
            self.conversations.len() - 1
        })
    }

    fn request(&mut self, model: &str) -> Arc<Request> {
        if let Some(request) = self.requests.get(model) {
            return request.clone();
        }
        let request = Arc::new(Request { model: model.to_owned(), ..Request::default() });
        self.requests.insert(model.to_owned(), request.clone());
        request
    }

    fn add(&mut self, time: Option<Timestamp>, agent: usize, call: Call) {
        let request = self.request(&call.tariff.model);
        let bill = Bill { basis: call.basis, charges: call.charges(), ..Bill::default() };
        let failure = call.failure().cloned();
        let is_compacted = &mut self.conversations[agent].is_compacted;
        if failure.is_none() && !call.is_aside && std::mem::take(is_compacted) {
            self.ledger.after_compaction.push(self.ledger.records.len());
        }
        *is_compacted |= call.precedes_compaction;
        let mut aside = Conversation::default();
        let conversation = if call.is_aside { &mut aside } else { &mut self.conversations[agent] };

        let (number, attempt) = match conversation.failing {
            Some((number, attempt)) => (number, attempt + 1),
            None => (self.calls + 1, 1),
        };
        self.calls = self.calls.max(number);
        let is_retried = call.rare.as_ref().is_some_and(|rare| rare.failure.is_some() && !rare.is_final);
        conversation.failing = is_retried.then_some((number, attempt));
        let parent = conversation.last_reply;
        if failure.is_none() {
            conversation.last_reply = Some(self.ledger.records.len());
        }

        let (mut tool_results, mut blocks) = (Vec::new(), Vec::new());
        for piece in call.pieces {
            let id = hash(piece.id.as_bytes());
            if piece.kind == BlockKind::ToolResult {
                // A result with no call answers the copied history.
                let asked = conversation.open_tools.remove(&id);
                tool_results
                    .extend(asked.map(|tool_call| Arc::new(piece.into_block(tool_call.name().or(Some(""))))));
                continue;
            }
            let block = Arc::new(piece.into_block(None));
            if block.kind() == BlockKind::ToolCall {
                conversation.open_tools.insert(id, block.clone());
            }
            blocks.push(block);
        }
        let since_start = time.zip(self.start).map(|(time, start)| time.duration_since(start));
        let started = since_start.and_then(|since| since.try_into().ok()).unwrap_or_default();
        self.ledger.records.push(Record {
            call: number,
            attempt,
            retry: attempt > 1,
            parent,
            agent: self.ledger.agents[agent].id.clone(),
            request,
            tool_results,
            started,
            ended: started,
            made_at: call.at.or(time),
            source: Source::Import,
            reply: Reply { blocks, stop: call.stop, ..Reply::default() },
            failure,
            bill,
            ..Record::default()
        });
    }

    fn note_cut_replies(&mut self) {
        let mut cut = self.ledger.records.iter().filter(|record| record.bill.basis != Basis::Reported);
        if let Some(first) = cut.next() {
            let (call, replies) = (first.call, text::count(cut.count() + 1, "reply"));
            self.ledger.gaps.push(format!("the final usage of {replies} is missing, first at call {call}"));
        }
    }

    fn add_unattributed(&mut self, number: u32, charge: Charge) {
        let agent = if self.ledger.agents.iter().all(|agent| agent.id == MAIN_AGENT) {
            Agent { id: MAIN_AGENT.into(), parent: None, name: None }
        } else {
            Agent { id: UNATTRIBUTED.into(), parent: Some(MAIN_AGENT.into()), name: None }
        };
        let last = self.ledger.records.last();
        let (made_at, started) = last.map(|record| (record.made_at, record.ended)).unwrap_or_default();
        let record = Record {
            kind: RecordKind::Unattributed,
            call: number,
            attempt: 1,
            agent: agent.id.clone(),
            request: self.request(&charge.model),
            started,
            ended: started,
            made_at,
            source: Source::Import,
            bill: Bill::new(Basis::Estimated, charge),
            ..Record::default()
        };
        self.agent_index(agent);
        self.ledger.records.push(record);
    }

    /// Makes the agents a tree: one whose parents do not lead to the main agent hangs under it directly.
    fn link_agents(&mut self) {
        if self.ledger.records.is_empty() {
            return self.ledger.agents.clear();
        }
        let main = self.agent_index(Agent { id: MAIN_AGENT.into(), parent: None, name: None });
        let agents = &mut self.ledger.agents;
        agents[..=main].rotate_right(1);
        let parents: HashMap<String, Option<String>> =
            agents.iter().map(|agent| (agent.id.clone(), agent.parent.clone())).collect();
        for agent in &mut agents[1..] {
            let mut seen = HashSet::new();
            let mut line = std::iter::successors(Some(&agent.id), |id| parents.get(*id)?.as_ref());
            let is_circular = line.any(|id| !seen.insert(id));
            if is_circular || agent.parent.as_ref().is_none_or(|parent| !parents.contains_key(parent)) {
                agent.parent = Some(MAIN_AGENT.into());
            }
        }
    }
}
