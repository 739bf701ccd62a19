//! What must hold after every step. Each compares what spendgate said or did with the world's own account.
//!
//! 1. A pass means that the true cost is within the limits, and a fail that it is not.
//! 2. A case gets only replies that were given to its own question.
//! 3. No paid reply that a test can still use is lost.
//! 4. The command that a verdict advises settles it, for about the price quoted.
//! 5. An unchanged project that is fully recorded passes.
//! 6. No file holds a key, no agent gets a placeholder for one, and a replay reaches no other host.

use spendgate::report::Comparison;
use spendgate::{RunReport, Verdict};

use crate::agent::{Exchange, Transcript};
use crate::executor::SECRET_START;
use crate::history::{Accident, Mode};
use crate::limits::{Limits, Over, TOLERANCE};
use crate::model::{Bill, Model};
use crate::project::{OnError, Trait};
use crate::provider::Payment;
use crate::truth::{Case, Spend, pair};
use crate::world::{Observed, World};

/// A quote is about right if it is within this factor of what is paid.
const QUOTE_FACTOR: f64 = 2.0;
/// A new case that takes the place of a gone one may cost this many times as much.
const REPLACEMENT_FACTOR: f64 = 2.0;

#[derive(Clone, Debug)]
pub(crate) struct Violation {
    /// Failures of one kind are grouped, and the shrinker keeps the kind.
    pub(crate) kind: &'static str,
    pub(crate) detail: String,
}

type Checked = Result<(), Violation>;

impl Violation {
    pub(crate) fn new(kind: &'static str, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }

    pub(crate) fn with(self, report: &RunReport) -> Self {
        Self { detail: format!("{}\n{report}", self.detail), ..self }
    }

    pub(crate) fn at_step(self, number: usize) -> Self {
        Self { detail: format!("At step {number}: {}", self.detail), ..self }
    }
}

fn forbid(kind: &'static str, evidence: Option<String>) -> Checked {
    evidence.map_or(Ok(()), |detail| Err(Violation::new(kind, detail)))
}

fn require(holds: bool, kind: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(Violation::new(kind, kind)) }
}

/// The cases that started in a run, by what is known of them.
struct Sides<'a> {
    all: Vec<&'a Case>,
    /// Those with a baseline that ran to their end.
    finished: Vec<&'a Case>,
    /// Each case that has a baseline, after that baseline.
    compared: Vec<(&'a Case, &'a Case)>,
    new: Vec<&'a Case>,
    /// The same with the cases that did not start, which share the cache when they do.
    whole_suite: Vec<(&'a Case, &'a Case)>,
    /// The baselines of cases that no longer exist.
    gone: Vec<&'a Case>,
}

impl<'a> Sides<'a> {
    fn of(world: &'a World, observed: &Observed, baselines: &'a [Case]) -> Self {
        let earlier = pair(&world.cases, baselines);
        let gone =
            (0..baselines.len()).filter(|old| !earlier.contains(&Some(*old))).map(|old| &baselines[old]);
        let gone = Vec::from_iter(gone);
        // A command that has failed does not show which of the cases that it left out are gone.
        let may_exist = gone.iter().filter(|_| !observed.has_passed);
        let mut sides = Self {
            all: Vec::new(),
            finished: Vec::new(),
            compared: Vec::new(),
            new: Vec::new(),
            whole_suite: may_exist.map(|old| (*old, *old)).collect(),
            gone,
        };
        for (position, case) in world.cases.iter().enumerate() {
            sides.whole_suite.extend(earlier[position].map(|old| (&baselines[old], case)));
            if let Some(transcript) = &observed.transcripts[position] {
                sides.all.push(case);
                if transcript.has_passed && earlier[position].is_some() {
                    sides.finished.push(case);
                }
                match earlier[position] {
                    Some(old) => sides.compared.push((&baselines[old], case)),
                    None => sides.new.push(case),
                }
            }
        }
        sides
    }

    /// The compared cases are priced with a cache of their own, and each new one may be a gone one that was renamed and reworded.
    fn may_be_over(&self, limits: &Limits) -> bool {
        let compared = Vec::from_iter(self.compared.iter().map(|(_, case)| *case));
        let has_grown = |pairs: &[(&Case, &Case)]| limits.growth(pairs, &[], Over::Possibly).is_some();
        // A row that has lost its questions may also be the one that has shifted.
        let emptied =
            self.compared.iter().filter(|(old, case)| !old.shares_a_question(case)).map(|(old, _)| old);
        let replaced = self.gone.iter().chain(emptied);
        let mut replacements = replaced.flat_map(|old| self.new.iter().map(move |new| (*old, *new)));
        has_grown(&self.compared)
            || has_grown(&self.whole_suite)
            || replacements.any(|pair| has_grown(&[&self.compared[..], &[pair]].concat()))
            || [&self.all, &compared, &self.finished]
                .iter()
                .any(|cases| limits.absolute(cases, Over::Possibly).is_some())
    }

    fn is_unchanged(&self) -> bool {
        self.compared.iter().all(|(old, case)| old.is_made_of(&case.exchanges))
            && self.new.iter().chain(&self.gone).all(|case| case.exchanges.is_empty())
    }
}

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

/// The cases that have a baseline are priced without the new ones.
fn is_within_absolute_limits(world: &World) -> bool {
    let stored = world
        .cases
        .iter()
        .zip(pair(&world.cases, &world.stored))
        .filter_map(|(case, old)| old.and(Some(case)));
    let groups = [Vec::from_iter(&world.cases), stored.collect()];
    groups.iter().all(|cases| world.limits.absolute(cases, Over::Possibly).is_none())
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

fn is_foreign(exchange: &Exchange) -> bool {
    exchange.stamp.is_some_and(|stamp| stamp.question != exchange.question)
}

pub(crate) fn has_foreign_reply(transcript: &Transcript) -> bool {
    transcript.exchanges.iter().any(is_foreign)
}

/// A question that has been rewritten in place is still the case's own, so it may get the reply to its old wording.
fn check_replies(world: &World, observed: &Observed, baselines: &[Case]) -> Checked {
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
