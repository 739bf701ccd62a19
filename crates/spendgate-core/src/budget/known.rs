//! `[[known]]` in a scenario: a chaos finding that is accepted, such as a dependency's.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Check, Finding, Run};
use crate::ledger::FaultKind;
use crate::util::{keyword, one_or_many};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Known {
    #[serde(deserialize_with = "keyword")]
    check: Check,
    #[serde(deserialize_with = "one_or_many")]
    fault: Vec<FaultName>,
    why: String,
}

#[derive(Clone, Debug, Deserialize)]
struct FaultName(#[serde(deserialize_with = "keyword")] FaultKind);

impl Known {
    pub(super) fn validate(&self) -> Result<(), String> {
        match self.why.trim().is_empty() || self.fault.is_empty() {
            true => Err(format!(
                "the [[known]] entry for `{}` needs a `fault`, and a `why` that gives the reason",
                self.check
            )),
            false => Ok(()),
        }
    }

    /// Why a finding is accepted, if it is under every fault that may have caused it.
    pub(crate) fn reason<'a>(entries: &'a [Self], finding: &Finding, run: &Run) -> Option<&'a str> {
        let records = &run.ledger.records;
        let entries = Vec::from_iter(entries.iter().filter(|it| it.check == finding.check));
        let concerned = finding.requests.iter().filter_map(|&index| records.get(index));
        let calls = BTreeSet::from_iter(concerned.map(|it| (it.kind, it.call)));
        let at_those_calls = records.iter().filter(|it| calls.contains(&(it.kind, it.call)));
        let mut faults = BTreeSet::from_iter(at_those_calls.filter_map(|it| it.fault));
        if faults.is_empty() {
            faults.extend(
                records.iter().filter_map(|it| it.fault).chain(run.faults_elsewhere.iter().map(|it| it.kind)),
            );
        }
        let entry = |fault| entries.iter().find(|it| it.fault.iter().any(|name| name.0 == fault));
        Some(faults.into_iter().map(entry).collect::<Option<Vec<_>>>()?.first()?.why.trim())
    }
}
