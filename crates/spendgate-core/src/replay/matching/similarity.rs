//! How alike two requests are.

use std::sync::Arc;

use foldhash::HashMap;

use super::words::{Words, split};
use crate::ledger::{Block, BlockKind, CalledTool, Request};
use crate::replay::Masker;
use crate::util::Digest;

/// Below this, a request has nothing to do with a recorded one.
const MIN_SIMILARITY: f64 = 0.15;
/// How much more of what sets one candidate apart a request must have than of the other's.
const CLEAR_LEAD: f64 = 0.2;
const SAME_SETUP: f64 = 0.8;
/// What masks hide may change a prompt's size by this share, or these bytes, before it is priced anew.
const MASKED_SLACK: (f64, u64) = (0.01, 48);

/// The request's content after masks, with parallel tool results in one order.
pub(crate) fn masked_digest(request: &Request, masker: &mut Masker) -> Digest {
    // The path in the name of a request to another host is in its arguments too, where masks apply to it.
    let target = request.target();
    let target = if request.is_http() { target.split('/').next().unwrap_or(target) } else { target };
    let mut digests = vec![Digest::of([target])];
    if let Some(CalledTool { server: Some(server), input_responses, .. }) = request.tool() {
        digests.push(masker.digest(&Block::new(BlockKind::User, input_responses).named(Some(server))));
    }
    let both_results =
        |a: &Arc<Block>, b: &Arc<Block>| a.kind() == BlockKind::ToolResult && a.kind() == b.kind();
    for run in request.prompt.chunk_by(both_results) {
        let start = digests.len();
        digests.extend(run.iter().map(|block| match request.is_http() {
            true => Digest::quick(&*masker.kept_text(block)),
            false => masker.digest(block),
        }));
        digests[start..].sort_unstable();
    }
    Digest::of(digests.into_iter().map(Digest::bytes))
}

/// Masks only help to place a request: they never hide growth.
pub(super) fn is_same_after_masks(new: &Request, recorded: &Request, masker: &mut Masker) -> bool {
    let size = |request: &Request| {
        request.prompt.iter().map(|b| b.canonical_text().len() as u64 + b.redacted_bytes()).sum::<u64>()
    };
    let (share, bytes) = MASKED_SLACK;
    let media = |request: &Request| {
        Vec::from_iter(
            request.blocks(BlockKind::Media).map(|block| block.pixels().ok_or(block.opaque_bytes())),
        )
    };
    masked_digest(new, masker) == masked_digest(recorded, masker)
        && media(new) == media(recorded)
        && size(new).abs_diff(size(recorded)) <= bytes.max((size(recorded) as f64 * share) as u64)
}

/// Whether `new` asks what `old` did, perhaps with something added.
pub(super) fn is_resend(new: &Request, old: &Request, masker: &mut Masker) -> bool {
    let asked: Vec<_> = new.newest_turn().map(|block| masker.kept_text(block)).collect();
    let still_asks = |old: Arc<str>| {
        // "item 1" is not a part of "item 12".
        let is_whole =
            |text: &str, index: usize| !text[index + old.len()..].starts_with(char::is_alphanumeric);
        asked.iter().any(|text| text.find(&*old).is_some_and(|index| is_whole(text, index)))
    };
    old.newest_turn().map(|block| masker.kept_text(block)).all(still_asks) && has_same_setup(new, old, masker)
}

/// Whether `new` asks what `old` did, and no more.
pub(super) fn is_repeat(new: &Request, old: &Request, masker: &mut Masker) -> bool {
    is_resend(new, old, masker) && is_resend(old, new, masker)
}

/// Whether one request's user messages are the other's, with words added at most. Otherwise the question has been
/// reworded, or is another one, and no measure of likeness can say which.
pub(crate) fn has_same_question(a: &Request, b: &Request, masker: &mut Masker) -> bool {
    let [a, b] = [a, b]
        .map(|request| Vec::from_iter(request.blocks(BlockKind::User).map(|block| masker.kept_text(block))));
    let is_within = |inner: &[Arc<str>], outer: &[Arc<str>]| {
        let mut outer = outer.iter().flat_map(|text| split(text));
        let mut inner = inner.iter().flat_map(|text| split(text)).filter(|word| !word.is_empty());
        inner.all(|word| outer.any(|other| other == word))
    };
    a.is_empty() == b.is_empty() && (is_within(&a, &b) || is_within(&b, &a))
}

pub(in crate::replay) fn has_same_setup(a: &Request, b: &Request, masker: &mut Masker) -> bool {
    if a.blocks(BlockKind::System).eq(b.blocks(BlockKind::System)) {
        return true;
    }
    let system = |request: &Request| Words::of(request.blocks(BlockKind::System), masker);
    system(a).overlap(&system(b)).is_none_or(|overlap| overlap >= SAME_SETUP)
}

/// The words of a request's system text, tools and conversation, and its model.
#[derive(Debug)]
pub(super) struct Features {
    parts: [Words; 3],
    model: String,
}

impl Features {
    /// `setups` remembers the words of system prompts and tools, which most requests share.
    pub(super) fn of(request: &Request, masker: &Masker, setups: &mut HashMap<Digest, Words>) -> Self {
        let [system, tools] = [BlockKind::System, BlockKind::ToolDefinition].map(|kind| {
            let known = setups.entry(request.digest_of(|other| other == kind));
            known.or_insert_with(|| Words::of(request.blocks(kind), masker)).clone()
        });
        let conversation = Words::of(request.prompt.iter().filter(|block| !block.kind().is_setup()), masker);
        Self { parts: [system, tools, conversation], model: request.model.clone() }
    }

    /// A word counts as another in each part, and the model as one more.
    pub(super) fn words(&self) -> impl Iterator<Item = u64> {
        let words =
            (0..).zip(&self.parts).flat_map(|(part, words)| words.iter().map(move |word| word ^ part));
        words.chain([super::words::hash(&self.model)])
    }

    pub(super) fn len(&self) -> usize {
        self.parts.iter().map(Words::len).sum()
    }

    pub(super) fn similarity(&self, other: &Self) -> f64 {
        let overlaps: Vec<f64> =
            self.parts.iter().zip(&other.parts).filter_map(|(a, b)| a.overlap(b)).collect();
        let model_breaks_ties = if self.model == other.model { 1e-6 } else { 0.0 };
        overlaps.iter().sum::<f64>() / overlaps.len().max(1) as f64 + model_breaks_ties
    }

    /// The share that this has of the conversation's words that `own` has and `other` lacks. `None` if there are none.
    pub(super) fn share_of_question(&self, own: &Self, other: Option<&Self>) -> Option<f64> {
        let [.., asked] = &self.parts;
        let [.., own] = &own.parts;
        let distinct: Vec<u64> = match other {
            Some(Self { parts: [.., other], .. }) => own.difference(other).collect(),
            None => own.iter().collect(),
        };
        let present = distinct.iter().filter(|&&word| asked.contains(word)).count();
        (!distinct.is_empty()).then(|| present as f64 / distinct.len() as f64)
    }

    /// Whether this has the few words that set `own` apart, and the many of `other` besides. It is then `own`,
    /// sent with the other's text in it: a call for a title, say, that now gets the whole document.
    fn has_grown_from(&self, own: &Self, other: &Self) -> bool {
        // How many words set `a` apart from `b`, if this has most of them.
        let held = |a: &Self, b: &Self| {
            let apart = || {
                (0..a.parts.len())
                    .flat_map(|part| a.parts[part].difference(&b.parts[part]).map(move |word| (part, word)))
            };
            let (all, present) =
                (apart().count(), apart().filter(|(part, word)| self.parts[*part].contains(*word)).count());
            (all > 0 && 3 * present >= 2 * all).then_some(all)
        };
        held(own, other).zip(held(other, own)).is_some_and(|(few, many)| 2 * few <= many)
    }

    /// How much more this has of what only `a` has than of what only `b` has, from -1 to 1.
    /// Judging by the differences alone tells apart two uses of one long template.
    fn preference(&self, a: &Self, b: &Self) -> f64 {
        let leads: Vec<f64> = (0..self.parts.len())
            .filter(|&part| a.parts[part] != b.parts[part])
            .map(|part| {
                let share = |own: &Words, other: &Words| {
                    let distinct = own.difference(other).count();
                    let present =
                        own.difference(other).filter(|&word| self.parts[part].contains(word)).count();
                    if distinct == 0 { 0.5 } else { present as f64 / distinct as f64 }
                };
                share(&a.parts[part], &b.parts[part]) - share(&b.parts[part], &a.parts[part])
            })
            .collect();
        match leads.len() {
            0 => f64::from(self.model == a.model) - f64::from(self.model == b.model),
            parts => leads.iter().sum::<f64>() / parts as f64,
        }
    }
}

pub(super) enum Choice {
    Clear(usize),
    Tied(usize, usize),
    /// Even the nearest is unlike the request.
    NoneNear(usize),
}

/// Picks among recorded calls, taken or not, so that the order of arrival does not matter. There must be one.
pub(super) fn choose<'a>(new: &Features, candidates: impl Iterator<Item = (usize, &'a Features)>) -> Choice {
    let mut ranked: Vec<_> =
        candidates.map(|(call, features)| (new.similarity(features), call, features)).collect();
    // Many calls may share the tools that one has just been given.
    let differs_in_text = |other: &Features| [0, 2].iter().any(|&part| other.parts[part] != new.parts[part]);
    ranked.sort_by(|a, b| differs_in_text(a.2).cmp(&differs_in_text(b.2)).then(b.0.total_cmp(&a.0)));
    if matches!(ranked[..], [(.., first), (.., second), ..] if !differs_in_text(first) && differs_in_text(second))
    {
        ranked.truncate(1);
    }
    match ranked[..] {
        [(similarity, call, _), ..] if similarity < MIN_SIMILARITY => Choice::NoneNear(call),
        [(_, first, a), (_, second, b), ..] => match new.preference(a, b) {
            lead if lead >= CLEAR_LEAD => Choice::Clear(first),
            lead if lead <= -CLEAR_LEAD => Choice::Clear(second),
            _ if new.has_grown_from(a, b) => Choice::Clear(first),
            _ if new.has_grown_from(b, a) => Choice::Clear(second),
            _ => Choice::Tied(first, second),
        },
        _ => Choice::Clear(ranked[0].1),
    }
}
