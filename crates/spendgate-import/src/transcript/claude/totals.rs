//! Finds the spend that has no line of its own, by comparing a session's running totals with its calls.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use spendgate_core::util::text;
use spendgate_core::{Charge, Usage};

use crate::transcript::Transcript;
use crate::transcript::call::{Call, WEB_SEARCHES, add_web_searches, gained};

/// Tools that ask a model themselves, with no line to show for it.
const MODEL_TOOLS: [&str; 2] = ["WebSearch", "WebFetch"];

/// Signs of spend beyond a file's own replies.
#[derive(Debug, Default)]
pub(in crate::transcript) struct Hints {
    pub(super) totals: Vec<Total>,
    pub(super) spawns: Vec<Spawn>,
    pub(super) compactions: Vec<Option<Timestamp>>,
}

/// A `cost-state` line: all that the session has spent, by model, with its subagents and what it was forked from.
#[derive(Debug)]
pub(super) struct Total {
    /// Totals with the same epoch continue each other.
    pub(super) epoch: Option<String>,
    pub(super) charges: Vec<Charge>,
    /// How many of the main thread's calls stand before this total.
    pub(super) main_calls: usize,
    /// When the session went on, if it did. What came later is not in this total.
    pub(super) until: Option<Timestamp>,
}

#[derive(Debug)]
pub(super) struct Spawn {
    pub(super) agent: Option<String>,
    /// The thread and position of the call that started the subagent.
    pub(super) caller: (usize, usize),
    pub(super) last_call: Option<Charge>,
}

/// Tokens and web searches by model.
#[derive(Default)]
struct Tally(BTreeMap<String, (Usage, u64)>);

#[derive(Default)]
struct Unexplained {
    charges: Vec<Charge>,
    gaps: Vec<String>,
    missing_subagents: usize,
}

pub(in crate::transcript) fn reconcile(transcripts: &mut [Transcript], families: &[Vec<usize>]) {
    for members in families {
        let family: Vec<&Transcript> = members.iter().map(|&at| &transcripts[at]).collect();
        let mut found = Unexplained::default();
        found.compare_totals(&family, transcripts);
        found.follow_hints(&family);
        let top = &mut transcripts[members[0]];
        top.unattributed.extend(found.charges);
        top.gaps.extend(found.gaps);
        top.unread.subagents += found.missing_subagents;
    }
}

impl Unexplained {
    fn compare_totals(&mut self, family: &[&Transcript], all: &[Transcript]) {
        let top = family[0];
        let Some(last) = top.claude.totals.last() else { return };
        let mut left = Tally::default();
        for epoch in top.claude.totals.chunk_by(|a, b| a.epoch == b.epoch) {
            left.add(epoch.last().into_iter().flat_map(|total| &total.charges));
        }
        let mut explained = Tally::default();
        let own = family.iter().flat_map(|member| member.calls()).filter(|call| !call.is_copy);
        own.filter(|call| last.covers(call.at)).for_each(|call| explained.add(&call.charges()));

        let is_fork = top.main_calls().iter().any(|call| call.is_copy);
        let inherited = inherited(top, all);
        match &inherited {
            Some(inherited) => explained.add(inherited),
            None => top.calls().filter(|call| call.is_copy).for_each(|call| explained.add(&call.charges())),
        }
        let charges = left.less(explained);
        if is_fork && inherited.is_none() && !charges.is_empty() {
            let tokens = charges.iter().map(|charge| charge.usage).sum::<Usage>().total_tokens();
            self.gaps.push(format!(
                "its total has {} that no line shows, and that may belong to the transcript it was forked from",
                text::count(tokens, "token")
            ));
        } else {
            self.charges = charges;
        }
    }

    /// Notes the signs of hidden spend that no total covers. Such spend can only be pointed at.
    fn follow_hints(&mut self, family: &[&Transcript]) {
        let top = family[0];
        let calls = || family.iter().flat_map(|member| member.calls()).filter(|call| !call.is_copy);
        let copied_until = top.calls().filter(|call| call.is_copy).filter_map(|call| call.at).max();
        let is_uncovered = |at: Option<Timestamp>| {
            !top.claude.totals.last().is_some_and(|total| total.covers(at))
                && (at.is_none() || at > copied_until)
        };

        let threads =
            family.iter().flat_map(|member| &member.threads).filter(|thread| !thread.calls.is_empty());
        let agents: HashSet<&str> = threads.filter_map(|thread| thread.agent.as_deref()).collect();
        for (member, spawn) in
            family.iter().flat_map(|member| member.claude.spawns.iter().map(move |spawn| (member, spawn)))
        {
            let caller = &member.threads[spawn.caller.0].calls[spawn.caller.1];
            let is_present = match &spawn.agent {
                Some(id) => agents.contains(id.as_str()) || agents.contains(super::UNNAMED_SUBAGENT),
                None => !agents.is_empty(),
            };
            self.missing_subagents += usize::from(!is_present && !caller.is_copy);
            if !is_present && !caller.is_copy && is_uncovered(caller.at) {
                let agent = spawn.agent.as_ref().map_or("a subagent".into(), |id| format!("subagent {id}"));
                self.gaps.push(format!("no transcript was found for {agent}"));
                self.charges.extend(spawn.last_call.clone());
            }
        }

        let compactions = family.iter().flat_map(|member| &member.claude.compactions);
        let compactions = compactions.filter(|&&at| is_uncovered(at)).count();
        let asides = calls().filter(|call| call.is_aside && is_uncovered(call.at)).count();
        let tools = calls().filter(|call| is_uncovered(call.at)).flat_map(|call| &call.pieces);
        let lookups = tools.filter(|piece| piece.calls_one_of(&MODEL_TOOLS)).count();
        for (count, what) in [(compactions.saturating_sub(asides), "compaction"), (lookups, "web lookup")] {
            if count > 0 {
                self.gaps.push(format!("the files do not show the usage of {}", text::count(count, what)));
            }
        }
    }
}

/// Returns what a fork's total started at: its parent's total at the last call that they share.
fn inherited(fork: &Transcript, all: &[Transcript]) -> Option<Vec<Charge>> {
    let last_shared = fork.main_calls().iter().rfind(|call| call.is_copy)?;
    let parent = &all[last_shared.made_in? as usize];
    let shared = parent.main_calls().iter().position(|call| call.key == last_shared.key)? + 1;
    let epoch = &fork.claude.totals.first()?.epoch;
    let total =
        parent.claude.totals.iter().rfind(|total| total.main_calls <= shared && total.epoch == *epoch)?;
    let since = parent.main_calls()[total.main_calls..shared].iter().flat_map(Call::charges);
    Some(total.charges.iter().cloned().chain(since).collect())
}

impl Total {
    fn covers(&self, at: Option<Timestamp>) -> bool {
        self.until.zip(at).is_none_or(|(until, at)| at < until)
    }
}

impl Tally {
    fn add<'a>(&mut self, charges: impl IntoIterator<Item = &'a Charge>) {
        for charge in charges {
            // A total names the model as it was asked for, which may be `model[1m]`.
            let model = charge.model.split('[').next().unwrap_or_default();
            let (usage, searches) = self.0.entry(model.to_owned()).or_default();
            *usage = *usage + charge.usage;
            *searches = searches.saturating_add(charge.extras.get(WEB_SEARCHES).copied().unwrap_or_default());
        }
    }

    fn less(mut self, explained: Self) -> Vec<Charge> {
        let (same_name, other_name): (Vec<_>, Vec<_>) =
            explained.0.into_iter().partition(|(model, _)| self.0.contains_key(model));
        for (model, mut part) in same_name {
            self.0.entry(model).and_modify(|left| cancel(left, &mut part));
        }
        // A gateway may answer under another name than the one asked for. Those calls are still in the total.
        for (model, mut part) in other_name {
            let mut rows: Vec<_> = self.0.iter_mut().collect();
            rows.sort_by_key(|(name, (usage, _))| {
                let is_alike = name.contains(&model) || model.contains(*name);
                (!is_alike, usage.total_tokens().abs_diff(part.0.total_tokens()))
            });
            rows.into_iter().for_each(|(_, left)| cancel(left, &mut part));
        }
        let left =
            self.0.into_iter().filter(|(_, (usage, searches))| usage.total_tokens() > 0 || *searches > 0);
        left.map(|(model, (usage, searches))| {
            let mut charge = Charge { model, usage, ..Charge::default() };
            add_web_searches(&mut charge, searches);
            charge
        })
        .collect()
    }
}

/// Takes what two amounts have in common out of both.
fn cancel(a: &mut (Usage, u64), b: &mut (Usage, u64)) {
    (*a, *b) = ((gained(a.0, b.0), a.1.saturating_sub(b.1)), (gained(b.0, a.0), b.1.saturating_sub(a.1)));
}
