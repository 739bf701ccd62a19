//! The command that a verdict advises settles it, for about the price quoted.

use spendgate::{RunReport, Verdict};

use super::replies::has_foreign_reply;
use super::sides::is_within_absolute_limits;
use super::{Checked, Violation, forbid, require};
use crate::agent::Exchange;
use crate::history::Mode;
use crate::model::{Bill, Model};
use crate::provider::Payment;
use crate::world::{Observed, World};

/// A quote is about right if it is within this factor of what is paid.
const QUOTE_FACTOR: f64 = 2.0;

/// The refresh that a report advises.
pub(crate) struct Advice {
    pub(crate) mode: Mode,
    pub(crate) max_cost: Option<f64>,
    quote: Option<f64>,
}

impl Advice {
    pub(crate) fn of(report: &RunReport) -> Option<Self> {
        let next = report.next.as_ref()?;
        let flags = Vec::from_iter(next.command.strip_prefix("spendgate baseline refresh ")?.split(' '));
        // More samples of a model that never varies would show nothing.
        if flags.contains(&"--runs") {
            return None;
        }
        let mode = match (flags.contains(&"--live"), flags.contains(&"--only-stale")) {
            (false, _) => Mode::Free,
            (true, false) => Mode::Live,
            (true, true) => Mode::OnlyStale,
        };
        let cap = flags.iter().skip_while(|flag| **flag != "--max-cost").nth(1);
        Some(Self {
            mode,
            max_cost: cap.map(|cap| cap.parse().expect("dollars")),
            quote: next.cost_usd.map(|cost| cost.dollars()),
        })
    }
}

/// Checks the price of an advised refresh. Says whether the next gate has to pass.
pub(crate) fn check_advice(
    world: &World,
    advice: &Advice,
    gate: &Observed,
    refresh: &Observed,
) -> Result<bool, Violation> {
    // Nothing shows what the model will write for a new question, how long it will now reason, or what has become of
    // a request that the gate did not get to.
    let asked = || gate.transcripts.iter().flatten().flat_map(|case| &case.asked);
    let was_asked = |question| asked().any(|(own, _)| *own == question);
    let is_foreseeable = |paid: &&Payment| {
        let kind = |bill: &Bill| [Model::Reasoning, Model::Embedding].map(|model| bill.model == model);
        let mut recorded = world.stored.iter().flat_map(|case| &case.exchanges);
        let was_sent = asked().any(|sent| *sent == (paid.question, paid.bill.input));
        let has_its_size =
            |old: &Exchange| was_sent || old.bill.input.abs_diff(paid.bill.input) <= old.bill.input / 4;
        was_asked(paid.question)
            && recorded.any(|old| {
                old.question == paid.question && kind(&old.bill) == kind(&paid.bill) && has_its_size(old)
            })
    };
    let paid: f64 = refresh.payments.iter().map(|paid| paid.dollars).sum();
    let foreseeable: f64 = refresh.payments.iter().filter(is_foreseeable).map(|paid| paid.dollars).sum();
    let is_all_foreseeable = refresh.payments.iter().all(|paid| is_foreseeable(&paid));
    if let Some(quote) = advice.quote {
        let evidence = || format!("${quote} was quoted, and ${paid} was paid");
        forbid("4: the quote is far too low", (foreseeable > QUOTE_FACTOR * quote).then(evidence))?;
        // The quote must allow for all that a new vector might find, and for all that the gate did not get to.
        let has_searched = refresh.payments.iter().any(|paid| paid.bill.model == Model::Embedding);
        let saw_all = world.cases.iter().flat_map(|case| &case.exchanges).all(|own| was_asked(own.question));
        // A command that has failed, or was refused another host's reply, does not show which calls are gone.
        let is_gone = |old: &Exchange| world.cases.iter().all(|case| !case.asks(old.question));
        let is_cut_short = !gate.has_passed || refresh.fetches > 0;
        let may_miss_a_removal =
            is_cut_short && world.stored.iter().flat_map(|case| &case.exchanges).any(is_gone);
        let is_known =
            is_all_foreseeable && refresh.has_passed && saw_all && !has_searched && !may_miss_a_removal;
        let is_too_high = is_known && quote > QUOTE_FACTOR * paid;
        forbid("4: the quote is far too high", is_too_high.then(evidence))?;
    } else {
        require(foreseeable == 0.0, "4: a live refresh is advised with no quote")?;
    }
    // A cap is there to stop a run that costs far more than anything could show.
    let is_surprise = !is_all_foreseeable && advice.quote.is_none_or(|quote| paid > QUOTE_FACTOR * quote);
    let has_changed_question = refresh.transcripts.iter().flatten().any(has_foreign_reply);
    let must_settle = is_within_absolute_limits(world) && !is_surprise && !has_changed_question;
    require(!must_settle || refresh.report.verdict == Verdict::Pass, "4: the advised refresh does not pass")?;
    Ok(must_settle)
}

/// A free refresh cannot record new cases, so the gate may still advise that.
pub(crate) fn check_settled(advice: &Advice, gate: &Observed) -> Checked {
    let is_settled =
        gate.report.verdict == Verdict::Pass && (advice.mode == Mode::Free || gate.report.next.is_none());
    require(is_settled, "4: the advised refresh does not settle the gate")
}
