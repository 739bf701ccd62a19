//! Counts each call once. Several libraries may each trace it, a wrapper may repeat the calls below it, and an export
//! may have been written twice.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use spendgate_core::util::is_blanked_out;
use spendgate_core::{Basis, Digest, Usage};

use super::span::ModelSpan;

/// How many of the latest calls with one id or one count a span is compared with, which keeps the time linear.
const RECENT: usize = 64;
/// How many spans above a model call are searched for a wrapper. It also ends a circle of parents.
const MAX_DEPTH: usize = 64;

/// The parent of each span.
#[derive(Default)]
pub(super) struct Tree(pub(super) HashMap<Digest, Digest>);

impl Tree {
    pub(super) fn above(&self, span: Option<Digest>) -> impl Iterator<Item = Digest> {
        std::iter::successors(span, |span| self.0.get(span).copied()).skip(1).take(MAX_DEPTH)
    }
}

/// The spans of one call.
struct Views(Vec<ModelSpan>);

/// Returns a span for each call, with the best that any span shows of it, in the order of time.
pub(super) fn merge(mut spans: Vec<ModelSpan>, tree: &Tree) -> Vec<ModelSpan> {
    spans.sort_by_key(|span| span.call.at);
    forget_shared_ids(&mut spans);
    let mut calls: Vec<Views> = Vec::new();
    let mut by_id = HashMap::<String, Vec<usize>>::new();
    let mut by_counts = HashMap::<(u64, u64), Vec<usize>>::new();
    for views in without_wrappers(spans, tree) {
        let ids = Vec::from_iter(views.0.iter().filter_map(|span| span.call.reply.id.clone()));
        let counts = views.0.iter().find_map(ModelSpan::counts);
        let lists =
            ids.iter().filter_map(|id| by_id.get(id)).chain(counts.and_then(|counts| by_counts.get(&counts)));
        let mut candidates = lists.flat_map(|list| &list[list.len().saturating_sub(RECENT)..]).copied();
        let at = candidates.find(|&at| calls[at].is_same_call(&views)).unwrap_or(calls.len());
        let note = |list: &mut Vec<usize>| list.extend((list.last() != Some(&at)).then_some(at));
        ids.into_iter().for_each(|id| note(by_id.entry(id).or_default()));
        counts.into_iter().for_each(|counts| note(by_counts.entry(counts).or_default()));
        match calls.get_mut(at) {
            Some(call) => call.add(views),
            None => calls.push(views),
        }
    }
    calls.into_iter().filter_map(Views::best).collect()
}

/// Drops each id that names no one reply: a recorder has blanked it out, or one library has seen two replies with it.
fn forget_shared_ids(spans: &mut [ModelSpan]) {
    let (mut first, mut shared) = (HashMap::new(), HashSet::new());
    for span in spans.iter() {
        let Some(id) = &span.call.reply.id else { continue };
        let differs = |other: &ModelSpan| {
            let [said, says] = [other, span].map(|it| it.call.reply.text());
            span.counts() != other.counts() || (!said.is_empty() && !says.is_empty() && said != says)
        };
        let has_ended = span.counts().is_some_and(|(_, output)| output > 0);
        if is_blanked_out(id) || (has_ended && differs(first.entry((id, &span.library)).or_insert(span))) {
            shared.insert(id.clone());
        }
    }
    for span in spans {
        span.call.reply.id.take_if(|id| shared.contains(id));
    }
}

/// Joins each span that only repeats the calls below it to one of them, or drops it if it adds up several.
fn without_wrappers(spans: Vec<ModelSpan>, tree: &Tree) -> Vec<Views> {
    let index: HashMap<Digest, usize> =
        (0..).zip(&spans).filter_map(|(at, span)| Some((span.key?, at))).collect();
    let mut below = HashMap::<usize, Vec<usize>>::new();
    for (at, span) in spans.iter().enumerate() {
        if let Some(&outer) = tree.above(span.key).find_map(|key| index.get(&key)) {
            below.entry(outer).or_default().push(at);
        }
    }
    // In a circle of parents every span would repeat another, and none would be left.
    below.retain(|&outer, _| tree.above(spans[outer].key).all(|key| Some(key) != spans[outer].key));
    let (mut joins, mut sums) = (HashMap::new(), HashSet::new());
    for (&outer, inner) in &below {
        let counted = Vec::from_iter(inner.iter().copied().filter(|&at| spans[at].counts().is_some()));
        let total: Usage = counted.iter().map(|&at| spans[at].call.bill.main_usage()).sum();
        let same = inner.iter().rfind(|&&at| spans[outer].is_around(&spans[at]));
        let is_sum = counted.len() > 1
            && spans[outer]
                .counts()
                .is_none_or(|(input, output)| input == total.input_tokens || output == total.output_tokens);
        match same {
            _ if is_sum && spans[outer].call.reply.id.is_none() => drop(sums.insert(outer)),
            Some(&same) => drop(joins.insert(outer, same)),
            None => sums.extend(is_sum.then_some(outer)),
        }
    }
    let mut calls = Vec::from_iter(spans.iter().map(|_| Views(Vec::new())));
    for (at, span) in spans.into_iter().enumerate() {
        let innermost =
            std::iter::successors(Some(at), |at| joins.get(at).copied()).take(MAX_DEPTH).last().unwrap_or(at);
        if !sums.contains(&innermost) {
            calls[innermost].add(Views(vec![span]));
        }
    }
    calls.retain(|views| !views.0.is_empty());
    calls
}

impl ModelSpan {
    /// Its input and output tokens, if it has counts.
    fn counts(&self) -> Option<(u64, u64)> {
        let usage = self.call.bill.main_usage();
        (usage.input_tokens > 0).then_some((usage.input_tokens, usage.output_tokens))
    }

    /// Returns whether both name the same reply, or `None` if either names none.
    fn has_id_of(&self, other: &Self) -> Option<bool> {
        Some(self.call.reply.id.as_ref()? == other.call.reply.id.as_ref()?)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let end =
            |span: &Self| span.call.at.map(|at| at.checked_add(span.call.took).unwrap_or(Timestamp::MAX));
        self.call.at.is_some() && self.call.at <= end(other) && other.call.at <= end(self)
    }

    /// Returns whether this span is another view of one that lies below it. If not, the inner call was made while
    /// this one was open, as by a tool that runs during a stream.
    fn is_around(&self, inner: &Self) -> bool {
        match (self.has_id_of(inner), self.counts(), inner.counts()) {
            (Some(true), ..) => true,
            // A framework may make up an id of its own.
            (Some(false), own, other) => own.is_some() && own == other,
            (None, Some(own), Some(other)) => {
                own.0 == other.0 || (own.1 == other.1 && self.library != inner.library)
            }
            // An attempt that failed below a call that did not is a request of its own.
            (None, ..) => inner.call.failure.is_none() || self.call.failure.is_some(),
        }
    }
}

impl Views {
    fn add(&mut self, other: Self) {
        // More views than this add nothing, and each would be compared with every later one.
        let added = other.0.into_iter().take(RECENT.saturating_sub(self.0.len()));
        self.0.reserve_exact(added.len());
        self.0.extend(added);
    }

    fn is_same_call(&self, other: &Self) -> bool {
        let pairs = || self.0.iter().flat_map(|own| other.0.iter().map(move |other| (own, other)));
        let input = |span: &ModelSpan| span.counts().map(|(input, _)| input);
        let output = |span: &ModelSpan| span.counts().map(|(_, output)| output).filter(|output| *output > 0);
        // Some gateways give every reply the same id, so an id counts only where the rest agrees.
        let by_id = |(own, other): (&ModelSpan, &ModelSpan)| {
            own.has_id_of(other) == Some(true)
                && (own.library != other.library
                    || output(own).zip(output(other)).is_none_or(|(own, other)| own == other))
                && (input(own).zip(input(other)).is_none_or(|(own, other)| own == other)
                    || (own.library != other.library && own.overlaps(other)))
        };
        // One library traces a call once, so two of its spans with the same counts are two calls.
        let may_be_one = |(own, other): (&ModelSpan, &ModelSpan)| {
            own.library != other.library && own.has_id_of(other).is_none()
        };
        let by_counts = |(own, other): (&ModelSpan, &ModelSpan)| {
            own.counts().is_some() && own.counts() == other.counts() && own.overlaps(other)
        };
        pairs().any(by_id) || (pairs().all(may_be_one) && pairs().any(by_counts))
    }

    fn best(mut self) -> Option<ModelSpan> {
        let file = self.0.iter().map(|span| span.file).min()?;
        // The span that started last is the nearest to the wire.
        self.0.sort_by_key(|span| {
            (
                span.counts().is_some(),
                span.call.bill.basis == Basis::Reported,
                span.has_own_bill,
                span.call.at,
            )
        });
        let mut best = self.0.pop()?;
        for ModelSpan { call: other, has_lifetimes, .. } in self.0.into_iter().rev() {
            let call = &mut best.call;
            if let (Some(own), Some(other)) = (call.bill.charges.first_mut(), other.bill.charges.first()) {
                own.usage = with_details_of(own.usage, other.usage);
            }
            best.has_lifetimes |= has_lifetimes;
            call.reply.id = call.reply.id.take().or(other.reply.id);
            if call.request.prompt.is_empty() && !other.request.prompt.is_empty() {
                call.request = other.request;
            }
            if !call.shows_reply {
                (call.reply.blocks, call.shows_reply) = (other.reply.blocks, other.shows_reply);
            }
        }
        Some(ModelSpan { file, ..best })
    }
}

/// Adds the parts of the totals that only another library recorded.
fn with_details_of(own: Usage, other: Usage) -> Usage {
    let most = |part: fn(&Usage) -> u64| part(&own).max(part(&other));
    let (read, write) = (most(|usage| usage.cache_read_tokens), most(|usage| usage.cache_write_tokens));
    own.with_cache(read, write, most(|usage| usage.long_cache_write_tokens))
        .with_reasoning(most(|usage| usage.reasoning_tokens))
}
