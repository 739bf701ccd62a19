//! A refresh pays for nothing twice, loses no paid reply and stores no key.

use spendgate::Verdict;

use super::replies::check_replies;
use super::sides::{Sides, is_within_absolute_limits};
use super::{Checked, forbid, require};
use crate::executor::SECRET_START;
use crate::history::Mode;
use crate::project::Trait;
use crate::truth::{Case, pair};
use crate::world::{Observed, World};

/// It is called before the world's account has taken in what the refresh stored.
pub(crate) fn check_refresh(world: &World, mode: Mode, observed: &Observed) -> Checked {
    check_replies(world, observed, &world.stored)?;
    require(mode != Mode::Free || observed.payments.is_empty(), "a replay reached the provider")?;
    require(mode != Mode::Free || observed.fetches == 0, "6: a replay reached another host")?;
    let sides = Sides::of(world, observed, &world.stored);
    if mode == Mode::OnlyStale {
        let mut unchanged = sides.compared.iter().filter(|(old, case)| old.is_made_of(&case.exchanges));
        // A test that has the old name and did not get to its calls may still need the recording itself.
        let may_be_needed = |old: &Case| {
            world.cases.iter().zip(&observed.transcripts).any(|(case, transcript)| {
                case.name == old.name && !transcript.as_ref().is_some_and(|own| own.has_passed)
            })
        };
        // A case that no replay got to is known by its first request alone, which says nothing where all open alike.
        let project = &world.project;
        let may_be_unknown = project.has(Trait::OpensAlike)
            && (project.has(Trait::StopsAtFirstFailure) || project.has(Trait::SharesConnection));
        let paid = unchanged.find(|(old, case)| {
            old.is_as_recorded()
                && observed.has_paid_for(case)
                && (old.name == case.name || !(may_be_needed(old) || may_be_unknown))
        });
        forbid("3: a recorded case is paid for again", paid.map(|(_, case)| case.name.clone()))?;
    }
    if observed.accident.is_none()
        && sides.is_unchanged()
        && !sides.all.is_empty()
        && is_within_absolute_limits(world)
    {
        require(
            observed.report.verdict == Verdict::Pass,
            "5: a refresh of an unchanged project does not pass",
        )?;
    }
    Ok(())
}

pub(crate) fn check_nothing_leaked(world: &World) -> Checked {
    let leak = world.files.iter().find(|(_, text)| text.contains(SECRET_START));
    forbid("6: a stored file holds a key", leak.map(|(path, _)| path.display().to_string()))
}

pub(crate) fn check_nothing_lost(world: &World) -> Checked {
    for (case, earlier) in world.cases.iter().zip(pair(&world.cases, &world.stored)) {
        let Some(stored) = earlier.map(|old| &world.stored[old]) else { continue };
        let stamps =
            |case: &Case| Vec::from_iter(case.exchanges.iter().filter_map(|exchange| exchange.stamp));
        let wanted = stamps(case);
        for stamp in stamps(stored).into_iter().filter(|stamp| wanted.contains(stamp)) {
            let evidence = format!("no file holds \"{stamp}\", which {} needs", case.name);
            forbid("3: a paid reply is lost", (!world.holds(stamp)).then_some(evidence))?;
        }
    }
    Ok(())
}
