//! Identifies call sites and cases from one command to the next, so that a trial is kept while it still holds.

use std::collections::{BTreeMap, BTreeSet};

use super::survey::{Site, Survey};
use crate::budget::{Run, is_shared};
use crate::judge::check::changed_requests;
use crate::ledger::{BlockKind, Record, Source};
use crate::replay::Masker;
use crate::util::Digest;

impl Survey<'_> {
    /// Identifies each site.
    pub(super) fn site_keys(&self) -> Vec<String> {
        let masker = Masker::new(self.judge.scenario.masks.clone());
        let key = |site: &Site| {
            let name = masker.text(&crate::Block::new(BlockKind::User, site.name.clone()));
            let model = site.requests.first().map_or("", |&index| &self.ledger.records[index].request.model);
            Digest::of([name.as_str(), model]).to_string()
        };
        self.sites.iter().map(key).collect()
    }

    /// Identifies what each case of the replay asks: its recording, whatever has changed since, and where it goes.
    fn requests_by_case(&self, upstreams: &BTreeMap<String, String>) -> BTreeMap<&str, Digest> {
        let masks = &self.judge.scenario.masks;
        let masker = Masker::new(masks.clone());
        let digest = |stored: Option<&str>, run: &Run| {
            let own = stored.and_then(|name| self.judge.suite.cases.get(name)).map(AsRef::as_ref);
            let changed = changed_requests(run, own, None, masks);
            let unrecorded = run.ledger.model_requests().filter(|record| record.source == Source::Synthetic);
            let changed = changed.iter().map(|found| &run.ledger.records[found.index]).chain(unrecorded);
            let mut parts = BTreeSet::from_iter(own.and_then(|own| own.summary.recording.clone()));
            parts.extend(changed.flat_map(|record| &record.request.prompt).map(|block| masker.text(block)));
            for Record { request, upstream, .. } in run.ledger.model_requests() {
                parts.extend(upstreams.get(upstream).cloned());
                parts.insert(format!("{} {:?}", request.model, request.output_cap));
                parts.extend(request.options().map(|(name, value)| format!("{name}={value}")));
            }
            Digest::of(parts)
        };
        self.replay.cases().map(|(name, stored, run)| (name, digest(stored, run))).collect()
    }
}

/// A case is tried anew once its requests, those of a fixture, their upstreams, its code or the scenario's commands have changed.
pub(super) fn case_keys(
    survey: &Survey<'_>,
    code_of: impl Fn(&str) -> Digest,
    upstreams: &BTreeMap<String, String>,
) -> Vec<Digest> {
    let (requests, scenario) = (survey.requests_by_case(upstreams), survey.judge.scenario);
    let commands = scenario.command.iter().chain(&scenario.verify);
    let words =
        Digest::of(commands.flat_map(|command| [&command.program].into_iter().chain(&command.arguments)));
    let is_common = |name: &str| !survey.has_tests || is_shared(name);
    let common = requests.iter().filter(|(name, _)| is_common(name)).map(|(_, digest)| digest.bytes());
    let common = Digest::of(common.chain([words.bytes()]));
    let key = |name: &String| {
        let own = survey.within(name).chain([name.as_str()]).filter_map(|name| requests.get(name).copied());
        Digest::of(own.chain([common, code_of(name), Digest::of([name])]).map(Digest::bytes))
    };
    survey.cases.iter().map(key).collect()
}
