//! `[[known]]` in a scenario: a chaos finding that is accepted, such as a dependency's.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Check, Finding, Run};
use crate::ledger::FaultKind;
#[cfg(feature = "schemars")]
use crate::util::written;
use crate::util::{keyword, one_or_many};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub(crate) struct Known {
    #[serde(deserialize_with = "keyword")]
    #[cfg_attr(feature = "schemars", schemars(with = "written::Name<Check>"))]
    check: Check,
    /// One fault, or a list.
    #[serde(deserialize_with = "one_or_many")]
    #[cfg_attr(feature = "schemars", schemars(with = "written::OneOrMany<FaultKind>"))]
    fault: Vec<FaultName>,
    why: String,
}

#[derive(Clone, Debug, Deserialize)]
struct FaultName(#[serde(deserialize_with = "keyword")] FaultKind);

impl Known {
    pub(super) fn validate(&self) -> Result<(), String> {
        if self.why.trim().is_empty() || self.fault.is_empty() {
            return Err(format!(
                "the [[known]] entry for `{}` needs a `fault`, and a `why` that gives the reason",
                self.check
            ));
        }
        Ok(())
    }

    /// Returns the reason for accepting a finding, if the entries cover every fault that may have caused it.
    pub(crate) fn reason<'a>(entries: &'a [Self], finding: &Finding, run: &Run) -> Option<&'a str> {
        let records = &run.ledger.records;
        let entries = Vec::from_iter(entries.iter().filter(|entry| entry.check == finding.check));
        let concerned = finding.requests.iter().filter_map(|&index| records.get(index));
        let calls = BTreeSet::from_iter(concerned.map(|record| (record.kind, record.call)));
        let at_those_calls = records.iter().filter(|record| calls.contains(&(record.kind, record.call)));
        let mut faults = BTreeSet::from_iter(at_those_calls.filter_map(|record| record.fault));
        if faults.is_empty() {
            faults.extend(
                records
                    .iter()
                    .filter_map(|record| record.fault)
                    .chain(run.faults_elsewhere.iter().map(|fault| fault.kind)),
            );
        }
        let entry = |fault| entries.iter().find(|entry| entry.fault.iter().any(|name| name.0 == fault));
        Some(faults.into_iter().map(entry).collect::<Option<Vec<_>>>()?.first()?.why.trim())
    }
}
