//! What free replays show: the call sites, the cases that use each, and the tests that depend on its replies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::billing::requests_of;
use super::study::SiteCases;
use super::trial::{Spent, UsualCalls, outcome};
use crate::analysis::swap::{DEBRIS, ModelName, Spoiling, Swap, Swaps};
use crate::budget::{OUTSIDE, Run, Selection, is_shared};
use crate::cost::plain_name;
use crate::judge::Judge;
use crate::ledger::{BlockKind, Ledger, Record, Request, SiteFinder};
use crate::report::CandidateVerdict;
use crate::util::{Digest, text};

/// Only the dearest sites are compared, since each takes replays and trials of its own.
const MAX_SITES: usize = 12;
/// Of the models that nobody has named, this many are tried at a site.
const MAX_DEFAULT_MODELS: usize = 3;

#[derive(Debug)]
pub(super) struct Site {
    pub(super) name: String,
    /// Its requests in the replay.
    pub(super) requests: Vec<usize>,
    pub(super) cases: SiteCases,
    pub(super) entrants: Vec<Entrant>,
    /// Its tests pass with a garbled reply, and fail only with an empty one.
    pub(super) is_barely_tested: bool,
    /// The sites whose requests quote its replies, each with a case in which that happens.
    feeds: BTreeSet<(usize, usize)>,
}

/// A model that is to be weighed at a site.
#[derive(Debug)]
pub(super) struct Entrant {
    pub(super) name: ModelName,
    pub(super) likely_saving: Option<f64>,
    /// Its verdict and the reason, if it needs no trial.
    pub(super) ruled_out: Option<(CandidateVerdict, String)>,
}

#[derive(Debug)]
pub struct Survey<'a> {
    pub(super) judge: Judge<'a>,
    pub(super) replay: &'a Run,
    /// The replay's requests, each with its case and its site.
    pub(super) ledger: Ledger,
    /// A plugin tells how each test ends. Otherwise the run is one case.
    pub(super) has_tests: bool,
    /// The cases that pass their replay, in the order of trial.
    pub(super) cases: Vec<String>,
    /// The dearest first.
    pub(super) sites: Vec<Site>,
    pub(super) has_named_models: bool,
    pub(super) notes: Vec<String>,
    finder: Arc<SiteFinder>,
    /// The cases within each test.
    rows: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Survey<'a> {
    /// With no `models`, each site gets the cheaper ones of its model's maker.
    pub fn new(judge: Judge<'a>, replay: &'a Run, models: &[ModelName]) -> Self {
        let has_tests = replay.told.outcomes.keys().any(|name| !is_shared(name));
        let mut ledger = requests_of(replay, has_tests, judge.pricing, []);
        let cost = |site: &Vec<usize>| {
            site.iter().filter_map(|&index| judge.pricing.cost(&ledger.records[index])).sum::<crate::Usd>()
        };
        let (sites, finder) = ledger.sites_and_finder();
        let mut sites = Vec::from_iter(sites.into_iter().enumerate());
        sites.retain(|(_, site)| ledger.records[site[0]].is_chat());
        sites.sort_by_cached_key(|(_, site)| std::cmp::Reverse(cost(site)));
        let (order, sites): (Vec<_>, Vec<_>) = sites.into_iter().unzip();
        for (site, indexes) in sites.iter().enumerate() {
            indexes.iter().for_each(|&index| ledger.records[index].site = Some(site));
        }

        let told = replay.told.outcomes.keys().chain(replay.parts.keys()).map(String::as_str);
        let names = if has_tests { BTreeSet::from_iter(told) } else { [OUTSIDE].into() };
        let (mut cases, others): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| outcome(replay, name, has_tests) == Some(true));
        // A site's first case goes first, so that the same case pays to fill the cache as in a whole run. Tests of one
        // kind stand together, and a first batch should be a fair sample of the rest.
        let opens =
            |name: &str| sites.iter().position(|site| ledger.records[site[0]].case.as_deref() == Some(name));
        cases.sort_by_cached_key(|name| (opens(name).unwrap_or(usize::MAX), Digest::of([name])));
        let left_out = Vec::from_iter(others.into_iter().filter(|name| replay.parts.contains_key(*name)));
        let notes = Vec::from_iter((!left_out.is_empty() && !cases.is_empty()).then(|| {
            format!(
                "These cases do not pass their replay, so they are left out: {}. `spendgate gate {}` says why.",
                text::listed(&left_out, 3),
                judge.name
            )
        }));
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for (inner, outer) in replay.told.needs.iter().filter(|(inner, _)| !is_shared(inner)) {
            rows.entry(outer.as_str()).or_default().push(inner.as_str());
        }
        let mut survey = Self {
            rows,
            finder: Arc::new(finder.renumbered(&order)),
            cases: cases.into_iter().map(str::to_owned).collect(),
            has_named_models: !models.is_empty(),
            sites: Vec::new(),
            judge,
            replay,
            ledger,
            has_tests,
            notes,
        };
        survey.add_sites(sites, models);
        survey
    }

    fn add_sites(&mut self, sites: Vec<Vec<usize>>, models: &[ModelName]) {
        let positions = BTreeMap::from_iter(self.cases.iter().map(String::as_str).zip(0..));
        let position = |record: &Record| positions.get(record.case.as_deref()?).copied();
        for (number, mut requests) in sites.into_iter().enumerate() {
            let first = &self.ledger.records[requests[0]];
            let all = Vec::from_iter(requests.iter().map(|&index| &self.ledger.records[index]));
            let mut name = self.name_of(&all);
            // Trials and reports know a site by its name.
            let is_taken = |name: &String| self.sites.iter().any(|other| other.name == *name);
            if is_taken(&name) {
                let step = first.request.name_of_step(&self.replay.scrubber).filter(|step| *step != name);
                let by_step = step.map(|step| format!("{name}: {step}")).filter(|name| !is_taken(name));
                name = by_step.unwrap_or_else(|| format!("{name}: site {}", number + 1));
            }
            requests.retain(|&index| position(&self.ledger.records[index]).is_some());
            let records = Vec::from_iter(requests.iter().map(|&index| &self.ledger.records[index]));
            let users = records.iter().filter_map(|record| position(record)).collect();
            let mut entrants = if number < MAX_SITES { self.entrants(&records, models) } else { Vec::new() };
            if records.iter().any(|record| record.request.is_batched()) {
                for entrant in &mut entrants {
                    let why = "the call site sends its requests in a batch, so they cannot be changed";
                    entrant.ruled_out = Some((CandidateVerdict::Rejected, why.into()));
                }
            }
            let cases = SiteCases { users, judges: BTreeSet::new() };
            self.sites.push(Site {
                name,
                requests,
                cases,
                entrants,
                is_barely_tested: false,
                feeds: BTreeSet::new(),
            });
        }
        if let more @ 1.. = self.sites.len().saturating_sub(MAX_SITES) {
            self.notes.push(format!(
                "Only the {MAX_SITES} dearest call sites are compared, and not the other {more}."
            ));
        }
    }

    /// A site is named by its words even where one case has all its requests, since a case may have several sites.
    fn name_of(&self, records: &[&Record]) -> String {
        let unnamed = Vec::from_iter(records.iter().map(|&record| Record { case: None, ..record.clone() }));
        self.ledger.name_of_site(&Vec::from_iter(&unnamed), &self.replay.scrubber)
    }

    fn entrants(&self, records: &[&Record], models: &[ModelName]) -> Vec<Entrant> {
        let pricing = self.judge.pricing;
        let present: Option<f64> = records.iter().map(|record| Some(pricing.cost(record)?.dollars())).sum();
        let (Some(present), Some(first)) = (present, records.first()) else { return Vec::new() };
        if models.is_empty() {
            let mut cheaper = pricing.cheaper_models(records);
            // The cheapest saves the most, and the dearest is the likeliest to pass.
            while cheaper.len() > MAX_DEFAULT_MODELS {
                cheaper.remove(cheaper.len() - 2);
            }
            let entrant = |(model, saving)| Entrant {
                name: ModelName { model, effort: None },
                likely_saving: Some(saving),
                ruled_out: None,
            };
            return cheaper.into_iter().map(entrant).collect();
        }
        let entrant = |name: &ModelName| {
            let cost: Option<f64> = records.iter().map(|record| pricing.cost_with(&name.model, record)).sum();
            // However few turns and words it needs, a model is sent the first prompt of each conversation.
            let openings = records.iter().filter(|record| record.parent.is_none());
            let least: Option<f64> =
                openings.map(|record| pricing.input_cost_with(&name.model, record)).sum();
            let is_present =
                name.effort.is_none() && plain_name(&name.model) == plain_name(&first.request.model);
            let cannot_be_cheaper = match least {
                _ if is_present && cost.is_none_or(|cost| cost >= 0.99 * present) => {
                    Some("it is the present model".into())
                }
                Some(least) if least >= present => {
                    Some(format!("its first prompts alone would cost {}", text::dollars(least)))
                }
                _ => None,
            };
            let ruled_out = cannot_be_cheaper.map(|why| (CandidateVerdict::NotCheaper, why));
            Entrant { name: name.clone(), likely_saving: cost.map(|cost| present - cost), ruled_out }
        };
        models.iter().map(entrant).collect()
    }

    /// Whether a test or a `verify` says how well the agent did.
    pub(super) fn has_a_judge(&self) -> bool {
        self.has_tests || self.judge.scenario.verify.is_some()
    }

    pub(super) fn is_divisible(&self) -> bool {
        self.has_tests && self.judge.scenario.is_divisible(self.replay)
    }

    pub fn case_names(&self) -> &[String] {
        &self.cases
    }

    /// The cases within a test, such as its rows.
    pub(super) fn within<'s>(&'s self, case: &'s str) -> impl Iterator<Item = &'s str> {
        self.rows.get(case).into_iter().flatten().copied()
    }

    /// What must be run for one whole trial of each of these cases. A fixture that they use is run for real too.
    pub(super) fn selection(&self, cases: impl Iterator<Item = usize>) -> Selection {
        if !self.is_divisible() {
            return Selection::default();
        }
        let names = cases.map(|case| self.cases[case].as_str());
        let mut selection = self.replay.told.focus_on(names.flat_map(|name| self.within(name).chain([name])));
        if let Selection::Exactly(names) = &mut selection {
            names.extend(self.cases.iter().filter(|name| is_shared(name)).cloned());
        }
        selection
    }

    pub(super) fn swaps(&self, at_site: impl IntoIterator<Item = (usize, Swap)>) -> Arc<Swaps> {
        Arc::new(Swaps { finder: self.finder.clone(), at_site: at_site.into_iter().collect() })
    }

    /// What these sites were asked in the replay.
    pub(super) fn usual_calls(&self, sites: &[usize]) -> Vec<UsualCalls<'_>> {
        let usual = |&site: &usize| {
            let records = self.sites[site].requests.iter().map(|&index| &self.ledger.records[index]);
            let equipment = records.clone().next()?.request.equipment();
            let mut by_case = BTreeMap::new();
            for record in records.filter(|record| !record.retry) {
                *by_case.entry(record.case.as_deref().unwrap_or(OUTSIDE)).or_default() += 1;
            }
            Some(UsualCalls { site, equipment, by_case })
        };
        sites.iter().filter_map(usual).collect()
    }

    /// The replay's requests, as if they had asked for other models.
    pub(super) fn requests_with<'s>(&'s self, swaps: &'s Swaps) -> impl Iterator<Item = Record> + 's {
        self.ledger.model_requests().cloned().map(|mut record| {
            if let Some(Swap::Model(name)) = record.site.and_then(|site| swaps.at_site.get(&site)) {
                record.request = Arc::new(Request { model: name.model.clone(), ..(*record.request).clone() });
            }
            record
        })
    }

    /// The sites of which it must be known whether a test depends on them.
    pub fn sites_to_probe(&self) -> Vec<usize> {
        let has_entrants =
            |site: &usize| self.sites[*site].entrants.iter().any(|entrant| entrant.ruled_out.is_none());
        (0..self.sites.len()).filter(has_entrants).filter(|_| self.has_a_judge()).collect()
    }

    /// The cases that could depend on a site and are not yet known to. Any test may depend on a fixture.
    fn unsettled(&self, site: usize) -> Vec<usize> {
        let SiteCases { users, judges } = &self.sites[site].cases;
        let is_in_a_fixture = users.iter().any(|&case| is_shared(&self.cases[case]));
        let outer = BTreeSet::from_iter(
            users.iter().filter_map(|&case| self.replay.told.needs.get(&self.cases[case])),
        );
        let may_depend = |case: &usize| {
            let name = &self.cases[*case];
            !(self.has_tests && is_shared(name))
                && (is_in_a_fixture || users.contains(case) || outer.contains(name))
        };
        (0..self.cases.len()).filter(may_depend).filter(|case| !judges.contains(case)).collect()
    }

    /// The replay in which a site's replies are spoiled, unless it has nothing left to show.
    pub fn probe(&self, site: usize, spoiling: Spoiling) -> Option<(Selection, Arc<Swaps>)> {
        let is_settled = spoiling == Spoiling::Empty && self.has_dependants(site);
        let cases = Some(self.unsettled(site)).filter(|cases| !cases.is_empty() && !is_settled)?;
        Some((self.selection(cases.into_iter()), self.swaps([(site, Swap::Reply(spoiling))])))
    }

    fn has_dependants(&self, site: usize) -> bool {
        !self.sites[site].cases.judges.is_empty()
    }

    /// Takes note of the tests that a spoiled reply has failed, and of the requests that it has reached.
    pub fn learn(&mut self, site: usize, spoiling: Spoiling, probe: &Run) {
        // Replayed tools leave `verify` nothing to look at, so it is taken to depend on every site.
        let is_blind = self.judge.scenario.verify.is_some() && probe.replayed_tools();
        let mut failed = self.unsettled(site);
        failed.retain(|&case| is_blind || outcome(probe, &self.cases[case], self.has_tests) != Some(true));
        if probe.hosts.stop_a_sweep() && !failed.is_empty() {
            self.notes.push(format!(
                "A replay was kept from a host that the scenario does not list, so the tests may depend less on {} than it seems.",
                self.sites[site].name
            ));
        }
        let positions = BTreeMap::from_iter(self.cases.iter().map(String::as_str).zip(0..));
        // A prompt that is mostly a garbled reply is like no recorded one, and is known only by the reply that it gets.
        let replayed = |record: &Record| Some(((record.case.clone()?, record.fit.exchange()?), record.site?));
        let site_of_exchange = BTreeMap::from_iter(self.ledger.model_requests().filter_map(replayed));
        let own = &mut self.sites[site];
        own.is_barely_tested = spoiling == Spoiling::Empty && !failed.is_empty();
        own.cases.judges.extend(failed);
        for (name, _, case) in probe.cases() {
            let name = if self.has_tests { name } else { OUTSIDE };
            let position = positions.get(name);
            let site_of = |record: &Record| {
                record.site.or_else(|| site_of_exchange.get(&(name.into(), record.fit.exchange()?)).copied())
            };
            let quotes =
                |record: &&Record| record.request.prompt.iter().any(|block| block.text().contains(DEBRIS));
            let readers = case.ledger.model_requests().filter(quotes).filter_map(site_of);
            own.feeds.extend(
                readers.filter(|&reader| reader != site).filter_map(|reader| Some((reader, *position?))),
            );
        }
    }

    /// A replay answers a request as it was recorded, whatever it quotes. So a test that depends on one site also
    /// depends on any site whose replies are quoted there.
    pub(super) fn follow_quotes(&mut self) {
        let probed = self.sites_to_probe();
        for _ in 0..probed.len() {
            for &site in &probed {
                for (reader, case) in self.sites[site].feeds.clone() {
                    let Site { cases, is_barely_tested, .. } = &self.sites[reader];
                    let is_known = probed.contains(&reader);
                    let is_in_a_fixture = self.has_tests && is_shared(&self.cases[case]);
                    let judges = match is_in_a_fixture {
                        true if is_known => Vec::from_iter(cases.judges.clone()),
                        true => self.unsettled(site),
                        false => Vec::from_iter((!is_known || cases.judges.contains(&case)).then_some(case)),
                    };
                    if !judges.is_empty() {
                        let is_barely_tested = *is_barely_tested;
                        let has_own_judges = self.has_dependants(site);
                        let own = &mut self.sites[site];
                        own.is_barely_tested = is_barely_tested && (own.is_barely_tested || !has_own_judges);
                        own.cases.judges.extend(judges);
                    }
                }
            }
        }
    }

    /// What each case cost when it was recorded.
    pub(super) fn recorded(&self) -> Vec<Spent> {
        let mut spent = BTreeMap::<&str, Spent>::new();
        for record in self.ledger.model_requests() {
            let dollars = self.judge.pricing.cost(record).unwrap_or_default().dollars();
            spent.entry(record.case.as_deref().unwrap_or(OUTSIDE)).or_default().add(record.site, dollars);
        }
        self.cases.iter().map(|name| spent.remove(name.as_str()).unwrap_or_default()).collect()
    }

    /// The seconds that a site's replies took when they were recorded.
    pub(super) fn recorded_waits(&self, site: usize) -> Vec<f64> {
        let wait = |record: &Record| {
            let name = record.case.as_deref()?;
            let run = self.replay.parts.get(name).map_or(self.replay, |case| &case.run);
            let exchange = run.recording.as_ref()?.exchanges().get(record.fit.exchange()?)?;
            Some(exchange.ended.saturating_sub(exchange.started).as_secs_f64())
                .filter(|seconds| *seconds > 0.0)
        };
        self.sites[site].requests.iter().filter_map(|&index| wait(&self.ledger.records[index])).collect()
    }

    /// The start of the instructions at a site, by which its code can be found.
    pub(super) fn instructions(&self, site: usize) -> &str {
        let request = self.sites[site].requests.first().map(|&index| &self.ledger.records[index].request);
        let blocks =
            request.iter().flat_map(|it| it.blocks(BlockKind::System).chain(it.blocks(BlockKind::User)));
        blocks.filter(|block| !block.is_header()).map(|block| block.text()).next().unwrap_or_default()
    }
}
