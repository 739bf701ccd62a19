//! Places: where each request stands in a run, and which recorded reply belongs there.
//!
//! A run is a forest. A request with none of our replies in its history is a root, and any other hangs under
//! the last reply in it. A call is a place together with the requests made there.

mod cases;
mod history;
mod masked_duplicates;
mod prose;
mod repair;
mod shortlist;
mod similarity;
mod words;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use cases::{CaseMatch, CaseMatcher};
use foldhash::{HashMap, HashMapExt};
use history::{ServedReplies, recorded_parent};
use masked_duplicates::HiddenValues;
pub(crate) use repair::got_usual_result;
use repair::{has_other_call, is_repair_of};
use shortlist::Candidates;
pub(crate) use similarity::has_same_question;
use similarity::{Choice, Features};
pub(super) use similarity::{has_same_setup, masked_digest};
use words::Words;

use super::{Masker, Recording};
use crate::ledger::{FailureKind, Fit, Record, RecordKind, Request};
use crate::util::Digest;

/// What a request hangs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Node {
    Root,
    /// A reply of the recording, by its index there. Serving it twice makes no second node.
    Recorded(usize),
    /// A reply of this run that the recording has no counterpart of, by its index in the ledger.
    Unrecorded(usize),
}

#[derive(Debug)]
struct Call {
    under: Node,
    /// The recording's replies to this call, in order.
    exchanges: Vec<usize>,
    /// This run's requests, as indexes in the ledger.
    attempts: Vec<usize>,
}

/// The calls of one kind, in one run. The recording's come first, so that it numbers them.
#[derive(Debug)]
pub(crate) struct Forest {
    kind: RecordKind,
    recording: Option<Arc<Recording>>,
    needs_own_questions: bool,
    calls: Vec<Call>,
    recorded_under: HashMap<Node, Vec<usize>>,
    recorded_by_content: HashMap<(Node, Digest), usize>,
    /// Built on first need, since an unchanged agent needs no masks.
    recorded_by_masked: Option<HashMap<Digest, Vec<usize>>>,
    hidden_values: Option<HiddenValues>,
    candidates: HashMap<Node, Candidates>,
    setup_words: HashMap<Digest, Words>,
    seen_by_content: HashMap<(Node, Digest), usize>,
    /// Calls whose last attempt failed.
    failing: BTreeSet<usize>,
    in_flight: BTreeSet<usize>,
    /// For each request, the same one that was sent while it was in flight. That is a retry if either is abandoned.
    followers: HashMap<usize, usize>,
    /// How many of each call's failed attempts no retry has followed yet.
    unretried: HashMap<usize, usize>,
    served: ServedReplies,
}

/// The run so far, which a new request is placed in.
pub(crate) struct RunSoFar<'a> {
    pub(crate) records: &'a mut [Record],
    pub(crate) masker: &'a mut Masker,
}

impl Forest {
    pub(crate) fn new(
        kind: RecordKind,
        recording: Option<Arc<Recording>>,
        needs_own_questions: bool,
    ) -> Self {
        let mut forest = Self {
            kind,
            needs_own_questions,
            recording: recording.clone(),
            calls: Vec::new(),
            recorded_under: HashMap::new(),
            recorded_by_content: HashMap::new(),
            recorded_by_masked: None,
            hidden_values: None,
            candidates: HashMap::new(),
            setup_words: HashMap::new(),
            seen_by_content: HashMap::new(),
            failing: BTreeSet::new(),
            in_flight: BTreeSet::new(),
            followers: HashMap::new(),
            unretried: HashMap::new(),
            served: ServedReplies::default(),
        };
        let exchanges = recording.as_ref().map_or(&[][..], |recording| recording.exchanges());
        for (index, exchange) in exchanges.iter().enumerate().filter(|(_, exchange)| exchange.kind == kind) {
            let under = recorded_parent(exchanges, index).map_or(Node::Root, Node::Recorded);
            let call =
                *forest.recorded_by_content.entry((under, exchange.request.digest())).or_insert_with(|| {
                    // Vectors answer no chat, however alike the texts are.
                    if !exchange.request.embeds {
                        forest.recorded_under.entry(under).or_default().push(forest.calls.len());
                    }
                    forest.calls.push(Call { under, exchanges: Vec::new(), attempts: Vec::new() });
                    forest.calls.len() - 1
                });
            forest.calls[call].exchanges.push(index);
        }
        forest
    }

    /// The record whose reply is the last of ours in the request's history. Fills in history held by the provider.
    pub(crate) fn parent_of(&self, request: &mut Request, records: &[Record]) -> Option<usize> {
        self.served.parent_of(request, records)
    }

    /// Gives a new record, which will be the ledger's next, its call, attempt, fit and retry flag.
    pub(crate) fn place(&mut self, new: &mut Record, run: &mut RunSoFar<'_>) {
        let content = new.request.digest();
        let repaired = new.parent.filter(|&parent| {
            is_repair_of(&run.records[parent]) && !self.goes_on_as_recorded(&new.request, parent, run)
        });
        let (call, unplaced) = match repaired {
            Some(broken) => {
                new.parent = run.records[broken].parent;
                (run.records[broken].call as usize - 1, None)
            }
            None => {
                let under = new.parent.map_or(Node::Root, |parent| node_of(parent, run.records));
                let (call, unplaced) = match self.find_call(&new.request, under, content, run) {
                    Ok(call) => (call, None),
                    Err(fit) => {
                        self.calls.push(Call { under, exchanges: Vec::new(), attempts: Vec::new() });
                        (self.calls.len() - 1, Some(fit))
                    }
                };
                self.seen_by_content.insert((under, content), call);
                (call, unplaced)
            }
        };
        let free = self.free_exchange(call, run.records);
        let last = self.calls[call].attempts.last().map(|&last| (last, &run.records[last]));
        let follows_a_failure =
            self.unretried.get_mut(&call).filter(|count| **count > 0).map(|count| *count -= 1).is_some();
        new.retry = last.is_some_and(|(_, last)| match &last.failure {
            Some(failure) if failure.kind == FailureKind::ContextOverflow => {
                // Asking for a summary is the first step to a shorter request.
                let summarises =
                    new.request.call_for_summary().is_some() && last.request.call_for_summary().is_none();
                !is_shorter(&new.request, last) && !summarises
            }
            Some(_) => true,
            None => follows_a_failure,
        });
        if let Some((index, _)) = last.filter(|(index, _)| self.in_flight.contains(index))
            && free.is_none()
            && !new.retry
        {
            self.followers.insert(index, run.records.len());
        }
        new.fit = match free.or(self.calls[call].exchanges.last().copied()) {
            Some(exchange) => self.fit(&new.request, content, exchange, run.masker),
            None => unplaced.or(last.map(|(_, last)| last.fit.clone())).unwrap_or_default(),
        };
        new.call = call as u32 + 1;
        new.attempt = self.calls[call].attempts.len() as u32 + 1;
        self.calls[call].attempts.push(run.records.len());
        self.in_flight.insert(run.records.len());
        self.failing.remove(&call);
    }

    /// Notes what the agent got, so that later requests can hang under it or retry it. Returns the requests that have
    /// turned out to be retries.
    pub(crate) fn settle(&mut self, index: usize, records: &[Record]) -> Vec<usize> {
        let (call, failure) = (records[index].call as usize - 1, records[index].failure.as_ref());
        // A request that was sent before an error came cannot be the answer to that error.
        let got_no_answer = failure.is_some_and(|failure| failure.status.is_none());
        let follower = if got_no_answer { self.followers.remove(&index) } else { None };
        let mut retries = Vec::from_iter(follower);
        if records[index].failed_with(FailureKind::Cancelled) {
            let earlier = self.calls[call].attempts.get((records[index].attempt as usize).wrapping_sub(2));
            retries.extend(earlier.and_then(|earlier| self.followers.remove(earlier)));
        }
        if self.in_flight.remove(&index) && failure.is_some() && follower.is_none() {
            *self.unretried.entry(call).or_default() += 1;
        }
        if !records[index].is_good() && self.calls[call].attempts.last() == Some(&index) {
            self.failing.insert(call);
        }
        self.served.add(index, &records[index]);
        retries
    }

    /// Whether the agent says after a broken reply what it said after the whole one in the recording.
    fn goes_on_as_recorded(&self, new: &Request, parent: usize, run: &mut RunSoFar<'_>) -> bool {
        let Some(recording) = &self.recording else { return false };
        let broken = &run.records[parent];
        // Another call took the place of the recorded one, even if both tools give the same answer.
        if broken
            .fit
            .exchange()
            .is_some_and(|exchange| has_other_call(&broken.reply, &recording.exchanges()[exchange].reply))
        {
            return false;
        }
        // A model that is told of a success does not ask for the call again.
        if broken.broken_calls().any(|(position, ..)| got_usual_result(broken, position, new, recording)) {
            return true;
        }
        let children = self.recorded_under.get(&node_of(parent, run.records)).into_iter().flatten();
        children
            .map(|&call| &recording.exchanges()[self.calls[call].exchanges[0]].request)
            .any(|recorded| similarity::is_repeat(new, recorded, run.masker))
    }

    /// Tries the surest evidence first.
    fn find_call(
        &mut self,
        new: &Request,
        under: Node,
        content: Digest,
        run: &mut RunSoFar<'_>,
    ) -> Result<usize, Fit> {
        let seen = self.seen_by_content.get(&(under, content)).copied();
        if let Some(call) = seen.filter(|call| self.failing.contains(call)) {
            return Ok(call);
        }
        let recorded = self.recorded_by_content.get(&(under, content)).copied();
        if let Some(call) = recorded.filter(|&call| self.claim(call, new, run)) {
            return Ok(call);
        }
        if let Some(call) =
            self.failing.iter().copied().find(|&call| self.is_second_try(call, new, under, run))
        {
            return Ok(call);
        }
        if self.recording.is_none() {
            return seen.ok_or(Fit::Unrecorded);
        }
        let equals = self.masked_duplicates_of(new, new, run.masker);
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            equals.into_iter().partition(|&c| self.calls[c].under == under);
        let found = (here.iter().copied().find(|&call| self.claim(call, new, run)))
            .or(seen)
            // Two conversations that began alike can be told apart only later.
            .or_else(|| elsewhere.into_iter().find(|&call| self.free_exchange(call, run.records).is_some()))
            .or(here.last().copied());
        match found {
            Some(call) => Ok(call),
            None if self.kind == RecordKind::Llm && !new.embeds => {
                self.most_similar(new, under, run).or_else(|fit| self.ending_alike(new, run).ok_or(fit))
            }
            None => Err(Fit::Nowhere { nearest: None, ambiguous: false }),
        }
    }

    /// Whether the call has a reply left for a request with exactly its content.
    /// Attempts that were matched to it only by similarity give it up.
    fn claim(&mut self, call: usize, new: &Request, run: &mut RunSoFar<'_>) -> bool {
        let has_fuzzy_matches = self.calls[call].attempts.first().is_some_and(|&first| {
            let first = &run.records[first];
            matches!(first.fit, Fit::Drifted(_)) && !similarity::is_resend(new, &first.request, run.masker)
        });
        if has_fuzzy_matches {
            let attempts = std::mem::take(&mut self.calls[call].attempts);
            let (under, own_call) = (self.calls[call].under, self.calls.len());
            for &index in &attempts {
                let record = &mut run.records[index];
                record.fit = Fit::Nowhere { nearest: record.fit.exchange(), ambiguous: false };
                record.call = own_call as u32 + 1;
                self.seen_by_content.insert((under, record.request.digest()), own_call);
            }
            self.calls.push(Call { under, exchanges: Vec::new(), attempts });
            self.failing.remove(&call);
        }
        self.free_exchange(call, run.records).is_some()
    }

    /// Whether a request with other content is the agent's next try at a call that failed.
    fn is_second_try(&self, call: usize, new: &Request, under: Node, run: &mut RunSoFar<'_>) -> bool {
        let Some(last) = self.calls[call].attempts.last().map(|&last| &run.records[last]) else {
            return false;
        };
        let same_target = last.request.callee == new.callee;
        let here = self.calls[call].under == under;
        let shortened = last.failed_with(FailureKind::ContextOverflow) && is_shorter(new, last);
        // After a failure of the provider's own, both requests belong in the recording.
        let is_added_to = || {
            let is_next_turn = || self.ending_alike(new, run).is_some();
            last.fault.is_some()
                && new.prompt.starts_with(&last.request.prompt)
                && !new.embeds
                && !is_next_turn()
        };
        same_target
            && ((here && (shortened || is_added_to()))
                || ((here || shortened) && similarity::is_resend(new, &last.request, run.masker)))
    }

    fn most_similar(&mut self, new: &Request, under: Node, run: &mut RunSoFar<'_>) -> Result<usize, Fit> {
        let candidates = self.recorded_under.get(&under).map_or(&[][..], Vec::as_slice);
        let Some(recording) = self.recording.clone().filter(|_| !candidates.is_empty()) else {
            return Err(Fit::Nowhere { nearest: None, ambiguous: false });
        };
        let only_child = under != Node::Root && candidates.len() == 1;
        let choice = if only_child {
            Choice::Clear(candidates[0])
        } else {
            let mut features = |request| Features::of(request, run.masker, &mut self.setup_words);
            let recorded = |&call: &usize| {
                (call, features(&recording.exchanges()[self.calls[call].exchanges[0]].request))
            };
            let index = || Candidates::new(candidates.iter().map(recorded).collect());
            self.candidates.entry(under).or_insert_with(index).choose(&features(new))
        };
        let nowhere = |call: &Call, ambiguous| Fit::Nowhere { nearest: Some(call.exchanges[0]), ambiguous };
        let mut asks_question_of = |call: usize| {
            has_same_question(new, &recording.exchanges()[self.calls[call].exchanges[0]].request, run.masker)
        };
        match choice {
            Choice::Clear(call) | Choice::Tied(call, _)
                if under == Node::Root && self.needs_own_questions && !asks_question_of(call) =>
            {
                Err(nowhere(&self.calls[call], false))
            }
            // One to one: a call that is taken has room only for the same request again.
            Choice::Clear(call) => match self.calls[call].attempts.first() {
                Some(&first) if !is_same_again(new, &run.records[first].request, run.masker) => {
                    Err(nowhere(&self.calls[call], false))
                }
                _ => Ok(call),
            },
            Choice::Tied(first, second) => {
                let nearest = &recording.exchanges()[self.calls[first].exchanges[0]].request;
                let duplicates = self.masked_duplicates_of(nearest, new, run.masker);
                let is_free =
                    |call: &usize| self.calls[*call].under == under && self.calls[*call].attempts.is_empty();
                let own = duplicates.iter().copied().find(is_free).filter(|_| duplicates.contains(&second));
                own.ok_or_else(|| nowhere(&self.calls[first], true))
            }
            Choice::NoneNear(call) => Err(nowhere(&self.calls[call], false)),
        }
    }

    /// After a fault an agent may come to a recorded question with another history, as when a summary has failed.
    fn ending_alike(&self, new: &Request, run: &RunSoFar<'_>) -> Option<usize> {
        let recording =
            self.recording.as_ref().filter(|_| run.records.iter().any(|it| it.fault.is_some()))?;
        let is_it = |call: &Call| {
            let recorded = call.exchanges.first().map(|&exchange| &recording.exchanges()[exchange].request);
            call.attempts.is_empty()
                && recorded.is_some_and(|it| it.prompt.last() == new.prompt.last() && it.has_site_of(new))
        };
        let mut found = (0..self.calls.len()).filter(|&call| is_it(&self.calls[call]));
        found.next().filter(|_| found.next().is_none())
    }

    /// The recorded calls that equal `like` after masks, with the one that `new` most likely is first.
    fn masked_duplicates_of(&mut self, like: &Request, new: &Request, masker: &mut Masker) -> Vec<usize> {
        let exchanges = self.recording.as_ref().map_or(&[][..], |recording| recording.exchanges());
        let by_masked = self.recorded_by_masked.get_or_insert_with(|| {
            let mut by_masked: HashMap<Digest, Vec<usize>> = HashMap::new();
            for (index, call) in self.calls.iter().enumerate() {
                if let Some(&first) = call.exchanges.first() {
                    by_masked
                        .entry(similarity::masked_digest(&exchanges[first].request, masker))
                        .or_default()
                        .push(index);
                }
            }
            by_masked
        });
        let mut duplicates =
            by_masked.get(&similarity::masked_digest(like, masker)).cloned().unwrap_or_default();
        if duplicates.len() > 1 {
            let calls = self.calls.iter().enumerate();
            let calls = calls
                .filter_map(|(index, call)| Some((index, &*exchanges[*call.exchanges.first()?].request)));
            self.hidden_values.get_or_insert_with(|| HiddenValues::of(calls, masker)).rank(
                &mut duplicates,
                new,
                masker,
            );
        }
        duplicates
    }

    /// The call's first recorded reply that no attempt has used or is using.
    fn free_exchange(&self, call: usize, records: &[Record]) -> Option<usize> {
        let Call { exchanges, attempts, .. } = &self.calls[call];
        let recording = self.recording.as_ref()?;
        let used: BTreeSet<usize> = (attempts.iter().map(|&index| &records[index]))
            .filter_map(|attempt| {
                let exchange = attempt.fit.exchange()?;
                let failed_as_recorded =
                    attempt.fault.is_none() && !recording.exchanges()[exchange].is_good();
                (attempt.is_good() || failed_as_recorded).then_some(exchange)
            })
            .collect();
        exchanges.iter().copied().find(|exchange| !used.contains(exchange))
    }

    fn fit(&self, new: &Request, content: Digest, exchange: usize, masker: &mut Masker) -> Fit {
        let same = self.recording.as_ref().is_some_and(|recording| {
            let recorded = &recording.exchanges()[exchange].request;
            recorded.digest() == content || similarity::is_same_after_masks(new, recorded, masker)
        });
        if same { Fit::Same(exchange) } else { Fit::Drifted(exchange) }
    }
}

fn node_of(parent: usize, records: &[Record]) -> Node {
    records[parent].fit.exchange().map_or(Node::Unrecorded(parent), Node::Recorded)
}

/// A history that has grown is no repeat, though it ends alike. Serving the same reply to it would make a loop.
fn is_same_again(new: &Request, old: &Request, masker: &mut Masker) -> bool {
    let replies = |request: &Request| request.prompt.iter().filter(|block| block.kind().is_reply()).count();
    replies(new) <= replies(old) && similarity::is_repeat(new, old, masker)
}

fn is_shorter(new: &Request, last: &Record) -> bool {
    new.text_bytes() < last.request.text_bytes() || new.output_cap < last.request.output_cap
}

#[cfg(test)]
mod tests;
