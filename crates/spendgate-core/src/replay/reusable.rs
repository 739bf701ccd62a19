//! Which recorded replies may still be served, in a run that pays the provider for all the others.

use std::collections::HashSet;

use super::{Mask, PromptReader, Recording, VaryingText};
use crate::ledger::{BlockKind, Fit, Ledger, Record, RecordKind, Source};
use crate::util::{Digest, placeholder};

/// By default, the reply to a request that has not changed is served again.
#[derive(Clone, Debug, Default)]
pub struct ReusableReplies {
    /// The requests that a replay has answered, with nothing in doubt.
    answered: HashSet<Digest>,
    /// The exchanges that answered them, and those that must not be served again.
    sound: HashSet<usize>,
    unsound: HashSet<usize>,
    /// `None` if a reply may be served whatever the prompt now says.
    prompts: Option<KnownPrompts>,
}

/// What the model was told in a recording and in a replay of it.
#[derive(Clone, Debug)]
struct KnownPrompts {
    digests: HashSet<Digest>,
    masks: Vec<Mask>,
    varying: VaryingText,
}

impl KnownPrompts {
    fn has(&self, record: &Record) -> bool {
        self.digests.contains(&PromptReader::new(&self.masks, &self.varying).digest(record))
    }
}

impl ReusableReplies {
    /// Learns from a replay. `stale` holds the indexes of the records whose cost it could not know.
    pub fn of(replay: &Ledger, stale: &HashSet<usize>, recording: &Recording) -> Self {
        let (mut reusable, roots) = (Self::default(), recording.ledger().roots());
        let (mut bound, mut broken) = (HashSet::new(), HashSet::new());
        for (index, record) in replay.records.iter().enumerate() {
            let is_sound =
                !stale.contains(&index) && record.stand_ins == 0 && record.source != Source::Synthetic;
            if is_sound {
                reusable.answered.extend(record.request.embeds.then(|| record.request.digest()));
                reusable.sound.extend(record.fit.exchange());
            } else if !record.request.embeds {
                reusable.unsound.extend(record.fit.exchange());
                let continued = record.parent.and_then(|parent| replay.records[parent].fit.exchange());
                broken.extend(continued.map(|exchange| roots[exchange]));
                bound.extend(continued.filter(|_| is_bound(record)).map(|exchange| roots[exchange]));
            }
        }
        for (index, exchange) in recording.exchanges().iter().enumerate() {
            bound.extend(is_bound(exchange).then_some(roots[index]));
            broken.extend((!reusable.sound.contains(&index)).then_some(roots[index]));
        }
        // The provider is asked again where it gave an error that may have passed.
        reusable.unsound.extend(recording.ledger().provider_errors());
        broken.extend(recording.ledger().provider_errors().map(|index| roots[index]));
        if !broken.is_empty() || !stale.is_empty() {
            // What is asked for real needs a real login, and a recorded one has lost its token. A batch may be made of
            // new replies, and is replayed only whole, with its files and its results.
            let has_a_batch = recording.exchanges().iter().any(|exchange| exchange.request.is_batched());
            let is_of_a_batch =
                |exchange: &Record| exchange.request.is_batched() || exchange.kind == RecordKind::Unmetered;
            let exchanges = recording.exchanges().iter().enumerate();
            let lost = exchanges.filter(|(_, it)| is_login(it) || (has_a_batch && is_of_a_batch(it)));
            reusable.unsound.extend(lost.map(|(index, _)| index));
        }
        let is_lost = |index: &usize| bound.contains(&roots[*index]) && broken.contains(&roots[*index]);
        reusable.unsound.extend((0..roots.len()).filter(is_lost));
        reusable
    }

    /// Serves no reply to a prompt that these ledgers do not have. One may come about only in the run that pays, as when
    /// a test passes on the new reply that a fixture got.
    pub(crate) fn only_to_prompts_of(
        self,
        ledgers: [&Ledger; 2],
        masks: &[Mask],
        varying: VaryingText,
    ) -> Self {
        let mut reader = PromptReader::new(masks, &varying);
        let chats = ledgers.into_iter().flat_map(|ledger| &ledger.records).filter(|record| record.is_chat());
        let digests = chats.map(|record| reader.digest(record)).collect();
        Self { prompts: Some(KnownPrompts { digests, masks: masks.to_vec(), varying }), ..self }
    }

    /// Whether a request that reaches this exchange must go to the provider.
    pub(crate) fn rules_out(&self, exchange: usize) -> bool {
        self.unsound.contains(&exchange)
    }

    /// Whether the recording may answer a request. Once a conversation has gone live, it stays so.
    /// `has_gone_live` says that a model has given this case a new reply, which a changed request may be quoting.
    pub fn covers(&self, record: &Record, parent: Option<&Record>, has_gone_live: bool) -> bool {
        match record.fit {
            _ if parent.is_some_and(|parent| parent.source == Source::Live) => false,
            _ if record.request.embeds && self.answered.contains(&record.request.digest()) => true,
            Fit::Same(exchange) => !self.unsound.contains(&exchange),
            Fit::Drifted(_) if has_gone_live => false,
            Fit::Drifted(exchange) => {
                self.sound.contains(&exchange)
                    && !self.unsound.contains(&exchange)
                    && self.prompts.as_ref().is_none_or(|known| !record.is_chat() || known.has(record))
            }
            _ => false,
        }
    }
}

/// Whether a provider would go on with this conversation only if it had really had it: it holds its history, or
/// has signed its reasoning. Such a conversation cannot go live halfway.
fn is_bound(record: &Record) -> bool {
    let is_sealed = |kind| matches!(kind, BlockKind::Reasoning | BlockKind::ServerTool);
    record.request.held_history.is_some() || record.reply.blocks.iter().any(|block| is_sealed(block.kind()))
}

/// Whether another host answered with a credential.
fn is_login(exchange: &Record) -> bool {
    let head = exchange.answer.iter().map(|answer| &*answer.document);
    let mut texts = head.chain(exchange.reply.blocks.iter().map(|block| block.text()));
    exchange.request.is_http() && texts.any(placeholder::is_in)
}
