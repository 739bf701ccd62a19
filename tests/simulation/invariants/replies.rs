//! A case gets only replies that were given to its own question.

use super::{Checked, forbid};
use crate::agent::{Exchange, Transcript};
use crate::truth::{Case, pair};
use crate::world::{Observed, World};

fn is_foreign(exchange: &Exchange) -> bool {
    exchange.stamp.is_some_and(|stamp| stamp.question != exchange.question)
}

pub(crate) fn has_foreign_reply(transcript: &Transcript) -> bool {
    transcript.exchanges.iter().any(is_foreign)
}

/// A question that has been rewritten in place is still the case's own, so it may get the reply to its old wording.
pub(super) fn check_replies(world: &World, observed: &Observed, baselines: &[Case]) -> Checked {
    let earlier = pair(&world.cases, baselines);
    for (position, case) in world.cases.iter().enumerate() {
        let Some(transcript) = &observed.transcripts[position] else { continue };
        let stored = earlier[position].map(|old| &baselines[old]);
        for exchange in transcript.exchanges.iter().filter(|exchange| is_foreign(exchange)) {
            let answered = exchange.stamp.map_or(exchange.question, |stamp| stamp.question);
            let is_rewritten = stored.is_some_and(|old| old.asks(answered) && !old.asks(exchange.question))
                && !world.cases.iter().any(|other| other.asks(answered));
            let (asked, answered) = (exchange.question.sentence(), answered.sentence());
            let evidence = format!("{} asked \"{asked}\", and got the reply to \"{answered}\"", case.name);
            forbid("2: a case got the reply to another question", (!is_rewritten).then_some(evidence))?;
        }
    }
    Ok(())
}
