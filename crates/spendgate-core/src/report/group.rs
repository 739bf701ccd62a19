//! Groups the findings of many runs by their cause: a check, the tool that it is about, and its fix.

use std::collections::{BTreeMap, BTreeSet};

use super::{Report, RunReport};
use crate::budget::{Finding, Severity};
use crate::util::text;

/// With more chaos runs than this, the summary groups them by cause instead of listing each.
const MAX_SINGLE_RUNS: usize = 3;

/// A cause, as its worst run shows it.
#[derive(Debug)]
pub struct Group<'a> {
    pub run: &'a RunReport,
    pub finding: &'a Finding,
    /// How many runs have it.
    pub runs: usize,
    /// The failures that come with it, and that no run has without a worse one.
    pub symptoms: Vec<&'a Finding>,
    /// The faults that fired in its runs, and the call sites and tools that they struck.
    faults: BTreeSet<String>,
    targets: BTreeSet<&'a str>,
}

impl Group<'_> {
    /// Names the faults and the targets of its runs where there are several, since each may need a fix of its own.
    pub fn spread(&self) -> Option<String> {
        const MAX_NAMES: usize = 6;
        let list = |word: &str, names: Vec<&str>| {
            (names.len() > 1).then(|| format!("{word} {}", text::listed(&names, MAX_NAMES)))
        };
        let faults = list("under", self.faults.iter().map(String::as_str).collect());
        let lists =
            Vec::from_iter(faults.into_iter().chain(list("at", self.targets.iter().copied().collect())));
        (!lists.is_empty()).then(|| format!("Seen {}.", lists.join("; ")))
    }
}

impl Report {
    /// The chaos runs that the summary groups by cause.
    pub(super) fn grouped_runs(&self) -> impl Iterator<Item = &RunReport> {
        let is_many = self.runs.iter().filter(|run| run.chaos.is_some()).count() > MAX_SINGLE_RUNS;
        self.runs.iter().filter(move |run| run.chaos.as_ref().is_some_and(|chaos| is_many || chaos.explored))
    }
}

/// Groups the runs' findings by cause. The worst cause comes first, and known ones come last.
pub(super) fn groups<'a>(runs: impl Iterator<Item = &'a RunReport>) -> Vec<Group<'a>> {
    let mut causes = BTreeMap::<_, Vec<(&RunReport, &Finding)>>::new();
    for run in runs {
        for finding in &run.findings {
            let cause =
                (&run.name, finding.check, &finding.tool, finding.severity, finding.known, &finding.fix);
            causes.entry(cause).or_default().push((run, finding));
        }
    }
    let is_symptom = |(run, finding): &(&RunReport, &Finding)| {
        finding.severity == Severity::Fail
            && run.findings.first().is_some_and(|main| main.check != finding.check)
    };
    let (symptoms, causes): (Vec<_>, Vec<_>) =
        causes.into_values().partition(|all| all.iter().all(is_symptom));
    let worst = |mut all: Vec<(&'a RunReport, &'a Finding)>| {
        all.dedup_by(|a, b| std::ptr::eq(a.0, b.0));
        let &(run, finding) =
            all.iter().min_by_key(|(run, finding)| (run.reproducer.is_none(), run.badness(finding)))?;
        let struck = all.iter().filter_map(|(run, _)| run.chaos.as_ref());
        let fired = struck.clone().flat_map(|chaos| &chaos.faults).filter(|fault| fault.fired > 0);
        let faults = fired.map(|fault| fault.kind.to_string()).collect();
        let targets = struck.filter_map(|chaos| chaos.target.as_deref()).collect();
        Some(Group { run, finding, runs: all.len(), symptoms: Vec::new(), faults, targets })
    };
    let mut groups = Vec::from_iter(causes.into_iter().filter_map(worst));
    for symptom in symptoms.into_iter().filter_map(worst) {
        let main = &symptom.run.findings[0];
        let leads = |group: &&mut Group<'_>| {
            (&group.run.name, group.finding.check, &group.finding.tool, group.finding.severity)
                == (&symptom.run.name, main.check, &main.tool, main.severity)
        };
        match groups.iter_mut().find(leads) {
            Some(group) => group.symptoms.push(symptom.finding),
            None => groups.push(symptom),
        }
    }
    groups.sort_by_key(|group| (group.finding.known, group.finding.precedence()));
    groups
}
