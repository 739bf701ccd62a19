//! Gives each case a ledger and a recording of its own, and leads each request to its case.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use spendgate_core::budget::{CaseRun, OUTSIDE, Outcome, Told, case_name, is_shared};
use spendgate_core::ledger::mcp::Servers;
use spendgate_core::ledger::{Interner, Ledger, Offsets};
use spendgate_core::replay::{Arrival, CaseMatch, CaseMatcher, counted_once};
use spendgate_core::{Ending, RecordKind, Request, Run, Source};

use super::running::{Place, Running, SHARED_WORKER};
use super::{Plan, Replies, Session, Sources, Tally};

#[derive(Default)]
pub(super) struct Cases {
    pub(super) sources: Sources,
    pub(super) running: Running,
    pub(super) outcomes: BTreeMap<String, Outcome>,
    pub(super) failed_after_a_refusal: BTreeSet<String>,
    pub(super) workers: usize,
    /// For each shared fixture, the worker of each of its set-ups.
    pub(super) set_ups: BTreeMap<String, Vec<usize>>,
    /// For each test, the cases that have started within it.
    pub(super) rows: BTreeMap<String, Vec<String>>,
    /// For each test that has passed, the shared fixtures that it used.
    pub(super) uses: BTreeMap<String, Vec<String>>,
    /// The shared fixtures of the tests that did not pass.
    pub(super) unproven_fixtures: BTreeSet<String>,
    pub(super) collected: BTreeSet<String>,
    /// In an import, the cases that sent a request which their cassettes do not answer.
    pub(super) unanswered: BTreeSet<String>,
    /// Those of them that are stored even if nothing was answered.
    pub(super) outgrown: BTreeSet<String>,
    named: BTreeMap<String, Case>,
    /// What each worker did outside every case. That of the shared address is the session's own.
    outside: BTreeMap<usize, Session>,
    /// It is made on first need.
    matcher: Option<CaseMatcher>,
    unplaced: usize,
    /// The blocks of all the cases' prompts, so that one which many send, or which a recording has, is held once.
    blocks: Interner,
}

#[derive(Default)]
struct Case {
    /// By set-up. A test has one, and a map keeps room for eleven.
    sessions: BTreeMap<usize, Box<Session>>,
    matched: Option<CaseMatch>,
    /// It has made a request that could have shown which stored case it is.
    is_settled: bool,
}

impl Cases {
    pub(super) fn new(sources: Sources) -> Self {
        Self { sources, ..Self::default() }
    }

    /// Whether a case has been turned away for having no recording that is surely its own.
    pub(super) fn has_refused(&self, name: &str) -> bool {
        let was_refused = |session: &Session| {
            matches!(session.plan().replies, Replies::Replay(_)) && session.state().refusals > 0
        };
        self.named.get(name).is_some_and(|case| {
            case.matched.as_ref().is_none_or(|found| found.is_by_name_only)
                && case.sessions().any(was_refused)
        })
    }

    pub(super) fn has_made_requests(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    pub(super) fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.named.values().flat_map(Case::sessions).chain(self.outside.values())
    }

    fn told(&self) -> Told {
        // Where several would do, the first by name is kept.
        let fixtures =
            self.uses.iter().rev().flat_map(|(test, uses)| uses.iter().map(move |fixture| (fixture, test)));
        let outer = self.rows.iter().filter(|(outer, _)| !is_shared(outer));
        let rows = outer.flat_map(|(outer, rows)| rows.iter().map(move |row| (row, outer)));
        // Such a fixture may not have got to its calls, so its recording is still needed.
        let mut outcomes = self.outcomes.clone();
        let is_idle =
            |name: &&String| !self.named.contains_key(*name) && self.sources.recordings.contains_key(*name);
        outcomes.extend(
            self.unproven_fixtures.iter().filter(is_idle).map(|name| (name.clone(), Outcome::Skipped)),
        );
        Told {
            failed_after_a_refusal: self.failed_after_a_refusal.clone(),
            outcomes,
            outgrown: self.outgrown.clone(),
            unplaced: self.unplaced,
            tests: self.uses.keys().cloned().collect(),
            set_ups: self.set_ups.iter().map(|(fixture, workers)| (fixture.clone(), workers.len())).collect(),
            needs: fixtures.chain(rows).map(|(case, test)| (case.clone(), test.clone())).collect(),
        }
    }

    /// The stored case that a case is taken for, and whether that is the last word.
    fn recognise(&mut self, name: &str, arrival: &Arrival, plan: &Plan) -> (Option<CaseMatch>, bool) {
        let Sources { recordings, pairs, .. } = &self.sources;
        if !self.sources.may_replay(name) {
            return (None, true);
        }
        if let Some(known) = pairs.get(name) {
            return (known.clone(), true);
        }
        let needs_an_answer = arrival.kind == RecordKind::Llm
            || arrival.request.is_http()
            || (arrival.kind == RecordKind::Tool && plan.replays_tool(&arrival.request));
        if !needs_an_answer {
            let own = recordings.contains_key(name).then(|| CaseMatch::new(name, name, false));
            return (own, false);
        }
        let matcher = self.matcher.get_or_insert_with(|| {
            let mut matcher = CaseMatcher::new(recordings, &plan.masks);
            pairs
                .values()
                .flatten()
                .filter(|found| !found.is_by_name_only)
                .for_each(|taken| matcher.take(&taken.stored));
            matcher
        });
        let exists = |other: &str| self.outcomes.contains_key(other) || self.named.contains_key(other);
        let found = matcher.recognise(name, &arrival.request, &exists);
        let is_sure = found.as_ref().is_some_and(|found| !found.is_by_name_only);
        (found, is_sure || arrival.kind == RecordKind::Llm)
    }

    fn session_of(&mut self, whole: &Session, name: String, arrival: &mut Arrival) -> Session {
        let set_ups = self
            .set_ups
            .get(&name)
            .filter(|_| self.sources.counts_fixtures_once)
            .map_or(&[][..], Vec::as_slice);
        let set_up = set_ups
            .iter()
            .rposition(|worker| *worker == whole.worker)
            .unwrap_or(set_ups.len().saturating_sub(1));
        let mut case = self.named.remove(&name).unwrap_or_default();
        let mut unrecognised = BTreeMap::new();
        if !case.is_settled {
            let before = case.stored().map(str::to_owned);
            (case.matched, case.is_settled) = self.recognise(&name, arrival, whole.plan());
            if case.stored() != before.as_deref() {
                unrecognised = std::mem::take(&mut case.sessions);
            }
        }
        let matched = case.matched.as_ref();
        let session = case.sessions.entry(set_up).or_insert_with(|| {
            let mut plan = Plan {
                replies: self.sources.of(&name, matched.map(|found| &*found.stored)),
                case: Some(name.clone()),
                ..whole.plan().clone()
            };
            if !plan.tallies.is_empty() {
                plan.tallies.push(Tally::default());
            }
            // It is only to be turned away, which takes nothing from a cap and needs no fault.
            if matched.is_none() && matches!(plan.replies, Replies::Replay(_)) {
                (plan.breakers, plan.chaos, plan.load) = (Vec::new(), None, None);
            }
            let recorded = plan.replies.recording().into_iter().flat_map(|recording| recording.exchanges());
            recorded.for_each(|exchange| self.blocks.offer(&exchange.request.prompt));
            let session = whole.part(plan);
            unrecognised.values().for_each(|earlier| session.take_over_tool_calls(earlier));
            Box::new(session)
        });
        if case.is_settled && matched.is_some_and(|found| found.needs_own_questions) {
            session.state().builder.require_own_questions();
        }
        let session = Session::clone(session);
        self.named.insert(name, case);
        self.blocks.intern(&mut arrival.request.prompt);
        session
    }
}

impl Case {
    fn sessions(&self) -> impl DoubleEndedIterator<Item = &Session> {
        self.sessions.values().map(AsRef::as_ref)
    }

    fn stored(&self) -> Option<&str> {
        self.matched.as_ref().map(|found| found.stored.as_str())
    }

    /// Its run, with what several set-ups did alike counted once, and the ledger of each set-up.
    fn run(&self) -> (Run, Vec<Ledger>) {
        let mut runs = self.sessions().map(Session::own_run);
        let Some((first, session)) = runs.next().zip(self.sessions().next()) else {
            return Default::default();
        };
        let each = Vec::from_iter([first.ledger.clone()].into_iter().chain(runs.map(|run| run.ledger)));
        let ledger =
            if each.len() > 1 { counted_once(each.clone(), &session.plan().masks) } else { first.ledger };
        let run = session.settled(Run { ledger, ..first });
        let each = if each.len() > 1 { each } else { vec![run.ledger.clone()] };
        (run, each)
    }
}

impl Session {
    /// The same session, for the work of one case: a named part of the run, such as one row of an evaluation.
    ///
    /// Each case has a baseline and a recording of its own, and is held to the scenario's limits by itself.
    ///
    /// ```
    /// # async fn answer(_: spendgate::ModelLayer, _: &str) {}
    /// # async fn evaluate(session: spendgate::Session) {
    /// for (name, question) in [("refund", "Where is my money?"), ("delivery", "Where is my parcel?")] {
    ///     answer(session.case(name).model_layer(), question).await;
    /// }
    /// # }
    /// ```
    #[must_use]
    pub fn case(&self, name: &str) -> Self {
        Self { case: Some(self.case_name(name).into()), ..self.clone() }
    }

    /// A renamed case may have called tools before a request showed which recording is its own.
    fn take_over_tool_calls(&self, earlier: &Self) {
        let (earlier, mut state) = (earlier.state(), self.state());
        for old in earlier.builder.ledger().records.iter().filter(|record| record.kind == RecordKind::Tool) {
            let (request, upstream) = (Request::clone(&old.request), old.upstream.clone());
            let index = state.builder.open(Arrival {
                kind: old.kind,
                request,
                upstream,
                sequence: old.sequence,
                ..Arrival::default()
            });
            state.builder.deliver(index, old.reply.clone(), old.failure.clone(), Duration::ZERO);
            state.builder.bill(index, old.bill.clone(), old.answer.clone());
            state.builder.record_mut(index).source = old.source;
        }
    }

    pub(super) fn case_name(&self, given: &str) -> String {
        case_name(given, &self.plan().scrubber)
    }

    /// `None` where the run is judged whole.
    pub(super) fn cases(&self) -> Option<MutexGuard<'_, Cases>> {
        self.shared.cases.as_ref().map(|cases| cases.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The part of this session that a request belongs to.
    pub(super) fn part_for(&self, arrival: &mut Arrival) -> Self {
        let Some(mut cases) = self.cases() else { return self.clone() };
        let place = self.case.as_deref().map_or_else(|| cases.running.place(self.worker), Place::Case);
        let is_unplaced = place == Place::Unknown;
        if let Place::Case(name) = place
            && name != OUTSIDE
        {
            let name = name.to_owned();
            return cases.session_of(self, name, arrival);
        }
        cases.unplaced += usize::from(is_unplaced && arrival.kind == RecordKind::Llm);
        if self.worker == SHARED_WORKER || !cases.sources.counts_fixtures_once {
            return self.clone();
        }
        cases.outside.entry(self.worker).or_insert_with(|| self.part(self.plan().clone())).clone()
    }

    /// The part that has this handle's latest requests, if it has made any.
    pub(crate) fn latest_part(&self) -> Option<Self> {
        let Some(cases) = self.cases() else { return Some(self.clone()) };
        match self.case.as_deref().map_or_else(|| cases.running.place(self.worker), Place::Case) {
            Place::Case(name) if name != OUTSIDE => cases.named.get(name)?.sessions().next_back().cloned(),
            _ => Some(cases.outside.get(&self.worker).unwrap_or(self).clone()),
        }
    }

    /// This session's own part, and those of its cases and workers.
    pub(crate) fn parts(&self) -> Vec<Self> {
        let others = self.cases().map(|cases| Vec::from_iter(cases.sessions().cloned()));
        let latest = self.window().and_then(|window| window.part.clone());
        [self.clone()].into_iter().chain(others.into_iter().flatten()).chain(latest).collect()
    }

    /// The part of the case that this handle names, or else the whole. `None` unless the case has exactly one.
    pub(super) fn own_part(&self) -> Option<Self> {
        let Some((cases, name)) = self.cases().zip(self.case.as_deref()) else { return Some(self.clone()) };
        cases.named.get(name).filter(|case| case.sessions.len() == 1)?.sessions().next().cloned()
    }

    /// The run of the case that this handle names, or else the whole run.
    pub(super) fn run(&self, ending: Ending) -> Run {
        let mut whole = Run { ending, ..self.own_run() };
        whole.hosts = self.other_hosts().clone();
        let is_paying = matches!(self.plan().replies, Replies::ReplayOrLive(..));
        let replayed = |ledger: &Ledger| {
            ledger.model_requests().filter(|record| record.source == Source::Replay).count()
        };
        let is_suite = |cases: &MutexGuard<'_, Cases>| {
            cases.sources.has_stored_cases || cases.sessions().next().is_some()
        };
        let Some(cases) = self.cases().filter(is_suite) else {
            whole.replayed = is_paying.then(|| replayed(&whole.ledger));
            whole.told.unplaced = self.cases().map_or(0, |cases| cases.unplaced);
            return self.settled(whole);
        };
        if let Some(name) = &self.case {
            return cases.named.get(&**name).map(|case| case.run().0).unwrap_or_default();
        }

        let mut parts = BTreeMap::new();
        let requests = self.shared.common.arrivals.load(Ordering::Relaxed) as usize;
        whole.ledger.records.reserve_exact(requests.saturating_sub(whole.ledger.records.len()));
        let of_workers = Vec::from_iter(cases.outside.values().map(|session| session.own_run().ledger));
        let (mcp, own) = (whole.ledger.mcp.clone(), whole.clone());
        of_workers.iter().for_each(|ledger| whole.ledger.append(ledger, &Offsets::default()));
        let ledger = counted_once([own.ledger.clone()].into_iter().chain(of_workers), &self.plan().masks);
        if !ledger.records.is_empty()
            || !mcp.exchanges.is_empty()
            || (whole.replays_tools && !mcp.tools.is_empty())
        {
            let run = self.settled(Run { ledger: Ledger { mcp: mcp.clone(), ..ledger }, ..own });
            let stored = cases.sources.recordings.contains_key(OUTSIDE).then(|| OUTSIDE.to_owned());
            parts.insert(OUTSIDE.into(), CaseRun { stored, run: Box::new(run) });
        }
        for (name, case) in &cases.named {
            let (mut run, each) = case.run();
            run.ledger.mcp = Servers { tools: mcp.tools.clone(), ..Servers::default() };
            each.iter().for_each(|ledger| whole.ledger.append(ledger, &Offsets::default()));
            parts.insert(
                name.clone(),
                CaseRun { stored: case.stored().map(str::to_owned), run: Box::new(run) },
            );
        }

        let Sources { is_replay, rerecord, script, selection, .. } = &cases.sources;
        let pays_for_part = !is_replay && (rerecord.is_some() || !selection.is_all());
        Run {
            source: match script {
                Some(_) => Source::Script,
                None if *is_replay => Source::Replay,
                None => Source::Live,
            },
            recording: None,
            replays_tools: whole.replays_tools && *is_replay,
            replayed: pays_for_part.then(|| replayed(&whole.ledger)),
            parts,
            told: cases.told(),
            ..whole
        }
    }
}
