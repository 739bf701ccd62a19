//! A gate's verdict and figures agree with the true cost.

use spendgate::report::Comparison;
use spendgate::{RunReport, Verdict};

use super::replies::{check_replies, has_foreign_reply};
use super::sides::{Sides, is_within_absolute_limits};
use super::{Advice, Checked, forbid, require};
use crate::agent::Exchange;
use crate::history::{Accident, Mode};
use crate::limits::{Over, TOLERANCE};
use crate::model::Bill;
use crate::project::{OnError, Trait};
use crate::truth::{Case, Spend};
use crate::world::{Observed, World};

/// A new case that takes the place of a gone one may cost this many times as much.
const REPLACEMENT_FACTOR: f64 = 2.0;

pub(crate) fn check_gate(world: &World, observed: &Observed, against_main: bool) -> Checked {
    check_replies(world, observed, &world.stored).or_else(|broken| {
        if against_main { check_replies(world, observed, &world.stored_on_main) } else { Err(broken) }
    })?;
    require(observed.payments.is_empty(), "a replay reached the provider")?;
    require(observed.fetches == 0, "6: a replay reached another host")?;
    let own = Sides::of(world, observed, &world.stored);
    let held = Sides::of(world, observed, if against_main { &world.stored_on_main } else { &world.stored });
    let verdict = observed.report.verdict;
    let is_impatient = observed.accident == Some(Accident::ImpatientClient);
    if is_impatient && world.project.has(Trait::HasSlowReplies) {
        let is_slow = |own: &&Exchange| own.question.is_hard();
        let times_out = |(old, case): &(&Case, &Case)| {
            case.exchanges.iter().filter(is_slow).any(|own| old.asks(own.question))
        };
        // A client that goes on without the reply pays no more, so only a timeout that it states must be noticed.
        let is_noticed =
            world.project.on_error != OnError::FallBack || world.project.has(Trait::StatesTimeout);
        if is_noticed && own.compared.iter().any(times_out) {
            return require(
                verdict != Verdict::Pass,
                "1: a pass, though the client no longer waits for a reply",
            );
        }
        // The slow reply of a question that is gone may still be served, and shows nothing that is true or false.
        if world.stored.iter().any(|old| old.exchanges.iter().any(|own| is_slow(&own))) {
            return Ok(());
        }
    }
    let has_accident = observed.accident.is_some() && !is_impatient;
    let is_within_absolute = is_within_absolute_limits(world);
    if !has_accident && own.is_unchanged() && held.is_unchanged() && is_within_absolute && !own.all.is_empty()
    {
        require(verdict == Verdict::Pass, "5: an unchanged project does not pass")?;
        require(
            observed.report.sites.len() >= world.project.schemas(),
            "steps with different schemas are one call site",
        )?;
    }
    // A replay prices a rewritten question as if the model answered it alike, which only a live run can check.
    if observed.transcripts.iter().flatten().any(has_foreign_reply) {
        return Ok(());
    }
    match verdict {
        Verdict::Pass => check_pass(world, observed, &own, &held)?,
        Verdict::Fail => {
            let limits = &world.limits;
            require(
                own.may_be_over(limits) || held.may_be_over(limits),
                "1: a fail, though the true cost is within the limits",
            )?;
        }
        Verdict::Error => require(has_accident, "1: an error, though every test passes against the model")?,
        _ => {}
    }
    check_floors(&held, &observed.report)?;

    let advice = Advice::of(&observed.report);
    if observed.transcripts.iter().flatten().any(|transcript| transcript.met_broken_tool) {
        let is_free = advice.as_ref().is_some_and(|advice| advice.mode == Mode::Free);
        require(!is_free, "4: a free refresh is advised for a broken tool")?;
    }
    let is_recorded =
        own.is_unchanged() && own.new.is_empty() && own.compared.iter().all(|(old, _)| old.is_as_recorded());
    if !has_accident && is_recorded && !own.all.is_empty() {
        require(advice.is_none(), "4: a refresh is advised, though it would change nothing")?;
    }
    if !has_accident && !against_main && is_within_absolute && verdict != Verdict::Pass {
        require(observed.report.next.is_some(), "4: nothing is advised, though a refresh would settle it")?;
    }
    Ok(())
}

fn check_pass(world: &World, observed: &Observed, own: &Sides<'_>, held: &Sides<'_>) -> Checked {
    const OVER: &str = "1: a pass, though the true cost is over a limit";
    let limits = &world.limits;
    let is_recorded_again = |(old, case): &&(&Case, &Case)| {
        own.compared.iter().any(|(stored, same)| same.name == case.name && stored.recorded != old.recorded)
    };
    let sampled = Vec::from_iter(held.compared.iter().filter(is_recorded_again).map(|(_, case)| &*case.name));
    forbid(OVER, limits.growth(&held.compared, &sampled, Over::Surely))?;
    let recorded = Vec::from_iter(own.compared.iter().map(|(_, case)| *case));
    let unrecorded = Vec::from_iter(own.new.iter().copied().filter(|case| !case.exchanges.is_empty()));
    if unrecorded.is_empty() {
        forbid(OVER, limits.absolute(&recorded, Over::Surely))?;
    } else if let Some(max) = limits.total_dollars {
        // What is unrecorded cannot be known. It costs its first prompts, and is allowed for up to the dearest case.
        let known = Spend::total(&recorded).dollars;
        let unknown = Spend::total(&own.all).dollars - known;
        let floor: f64 = unrecorded.iter().map(|case| first_prompt(case)).sum();
        let least = known + floor.max(unknown.min(Spend::dearest(&recorded)));
        forbid(
            OVER,
            Over::Surely.holds(least, max).then(|| format!("with the new cases, it is over ${least}")),
        )?;
    }

    let gone = Vec::from_iter(held.gone.iter().map(|case| Spend::of(case, &[case]).dollars));
    let freed: f64 = gone.iter().sum();
    // One that is taken for a gone case in other words is held to that case's limit, and the others replace nothing.
    let is_renamed = |case: &Case| {
        observed.report.cases.iter().any(|own| own.name == case.name && own.renamed_from.is_some())
    };
    let are_all_taken = held.new.iter().filter(|case| is_renamed(case)).count()
        >= gone.iter().filter(|cost| **cost > 0.0).count();
    let replacements = held.new.iter().filter(|case| is_renamed(case) || !are_all_taken);
    for case in replacements.filter(|case| freed > 0.0 && !case.exchanges.is_empty()) {
        let is_recorded = recorded.iter().any(|known| known.name == case.name);
        let cost = if is_recorded { Spend::of(case, &own.all).dollars } else { first_prompt(case) };
        let factor = if is_renamed(case) {
            limits.factor(is_recorded).max(REPLACEMENT_FACTOR)
        } else {
            REPLACEMENT_FACTOR
        };
        let is_hidden = Over::Surely.holds(cost, factor * freed);
        let evidence = is_hidden.then(|| format!("{} costs ${cost}, in place of ${freed}", case.name));
        forbid("1: a pass, though a far dearer case has replaced another", evidence)?;
    }

    for (case, transcript) in world.cases.iter().zip(&observed.transcripts) {
        let is_recorded = recorded.iter().any(|known| known.name == case.name);
        let is_sound = match transcript {
            Some(transcript) => !is_recorded || !transcript.met_broken_tool,
            None => true,
        };
        require(is_sound, "1: a pass, though a tool that worked now fails")?;
    }
    require(!observed.has_died, "1: a pass, though a worker died")?;
    require(observed.has_passed || !unrecorded.is_empty(), "1: a pass, though the command failed")
}

/// The dollars of a case's first prompt alone, if it finds the cache warm.
fn first_prompt(case: &Case) -> f64 {
    Bill { output: 0, ..case.exchanges[0].bill }.cost(0.0)
}

fn check_floors(sides: &Sides<'_>, report: &RunReport) -> Checked {
    let check = |name: &str, rows: &[Comparison], truth: Spend| {
        let too_high = rows.iter().filter(|row| row.at_least).find_map(|row| {
            let (floor, truth) = (row.now?, truth.get(row.metric)?);
            (floor > truth * (1.0 + TOLERANCE))
                .then(|| format!("{} of {name} is {truth}, and not at least {floor}", row.metric))
        });
        forbid("1: \"at least\" is above the true figure", too_high)
    };
    let compared = Vec::from_iter(sides.compared.iter().map(|(_, case)| *case));
    for reported in &report.cases {
        if let Some(case) = sides.all.iter().find(|case| case.name == reported.name) {
            check(&case.name, &reported.comparison, Spend::of(case, &compared))?;
        }
    }
    check("the total", &report.comparison, Spend::total(&sides.all))
}
