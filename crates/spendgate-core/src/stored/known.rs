//! The findings that a refresh has accepted. From then on they fail only if they grow.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KnownFindings {
    /// The size of each, by its name.
    pub(crate) sizes: BTreeMap<String, f64>,
    /// Accepted breaches of a contract whose rules were not stored one by one.
    pub(super) merged: Vec<MergedBreaches>,
}

/// Several ways in which one part of a tool's calls broke its schema.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct MergedBreaches {
    /// The start of the names that it covers, such as `contract refund: results`.
    pub(super) part: String,
    /// The ways, without their digits. `None` if there were too many to list.
    pub(super) ways: Option<String>,
    pub(super) size: f64,
}

impl KnownFindings {
    /// The size at which a finding of this name was accepted.
    pub(crate) fn size(&self, name: &str) -> Option<f64> {
        self.sizes.get(name).copied().or_else(|| {
            let (part, way) = name.split_once(", ")?;
            let way = way.replace(|letter: char| letter.is_ascii_digit(), "");
            let covers = |merged: &&MergedBreaches| {
                merged.part == part && merged.ways.as_ref().is_none_or(|ways| ways.contains(&way))
            };
            self.merged.iter().filter(covers).map(|merged| merged.size).reduce(|sum, size| sum + size)
        })
    }
}
