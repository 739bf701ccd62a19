//! Reads what a project has stored. Each case is a pair of files of its own, so that changes to different ones merge.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use spendgate_core::analysis::Spelling;
use spendgate_core::judge::{AdviceContext, CalledTools};
use spendgate_core::stored::{BaselineFile, CaseReader, FaultBaseline, StoredCase, Suite, Summary};

use super::disk::{self, MAX_RECORDING_BYTES, read_text};
use super::pair::{baseline_file, pair_of, recording_file, requests_file, without_calls_file};
use super::{BUDGETS, Project};
use crate::Error;

/// What to do about a case whose files are damaged.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Damage {
    IsAnError,
    /// A live refresh records it again.
    IsLeftOut,
}

impl Damage {
    pub(super) fn apply<T>(self, read: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
        if self == Self::IsLeftOut { Ok(read.ok().flatten()) } else { read }
    }
}

impl Project {
    /// A scenario's stored cases, as if they had been recorded in `folder`. It is empty if there are none.
    pub fn stored(&self, name: &str, folder: &str) -> Result<Suite, Error> {
        self.read_stored(name, CaseReader::new(folder), Damage::IsAnError)
    }

    pub(super) fn fault_baseline(&self, name: &str) -> Result<Option<Arc<FaultBaseline>>, Error> {
        Ok(self.parse(Self::faults_file(name), FaultBaseline::parse)?.map(Arc::new))
    }

    /// Whether a scenario has a baseline, which need not be sound.
    pub fn has_baseline(&self, name: &str) -> bool {
        self.root.join(baseline_file(name)).exists()
    }

    /// Whether a scenario is stored case by case.
    pub(super) fn has_cases(&self, name: &str) -> bool {
        matches!(self.baseline(name), Ok(Some(BaselineFile::Suite)))
    }

    /// The folders of a scenario's cases: that of their baselines, and that of their recordings.
    pub fn case_folders(name: &str) -> [String; 2] {
        ["baselines", "recordings"].map(|folder| format!("{BUDGETS}/{folder}/{name}"))
    }

    /// `pair` is a scenario's name, or that and a case's file.
    pub(super) fn baseline(&self, pair: &str) -> Result<Option<BaselineFile>, Error> {
        self.parse(baseline_file(pair), BaselineFile::parse)
    }

    pub(super) fn read_stored(
        &self,
        name: &str,
        mut reader: CaseReader<'_>,
        damage: Damage,
    ) -> Result<Suite, Error> {
        let _lock = self.lock();
        let mut suite = Suite::default();
        match self.baseline(name)? {
            None => _ = self.recording_of(name, None)?,
            Some(BaselineFile::Case(summary)) => {
                let only = damage.apply(self.case(name, *summary, &mut reader).map(Some))?;
                suite = only.map(Suite::whole).unwrap_or_default();
            }
            Some(BaselineFile::Suite) => {
                for pair in self.pairs_of_cases(name)? {
                    if let Some(case) = damage.apply(self.named_case(name, &pair, &mut reader))? {
                        suite.cases.insert(case.name().to_owned(), case);
                    }
                }
                suite.without_calls = damage
                    .apply(self.parse(without_calls_file(name), Suite::parse_names))?
                    .unwrap_or_default();
            }
        }
        Ok(suite)
    }

    pub(super) fn pairs_of_cases(&self, name: &str) -> Result<Vec<String>, Error> {
        let [baselines, _] = Self::case_folders(name);
        Ok(disk::stems(&self.root.join(baselines), "toml")?
            .iter()
            .map(|stem| format!("{name}/{stem}"))
            .collect())
    }

    fn named_case(
        &self,
        name: &str,
        pair: &str,
        reader: &mut CaseReader<'_>,
    ) -> Result<Option<Arc<StoredCase>>, Error> {
        let summary = match self.baseline(pair)? {
            None => return Ok(None),
            Some(BaselineFile::Case(summary)) if summary.case.is_some() => summary,
            Some(_) => {
                let file = baseline_file(pair);
                return Err(Error::new(format!(
                    "{file} names no case; restore it from version control, or delete it"
                )));
            }
        };
        let (case, own_pair) = (summary.name(), pair_of(name, summary.name()));
        if pair != own_pair {
            return Err(Error::new(format!(
                "{} is of the case `{case}`, which belongs in {}; restore it from version control, or delete it",
                baseline_file(pair),
                baseline_file(&own_pair)
            )));
        }
        match reader.known(&summary) {
            Some(known) => Ok(Some(known)),
            None => Ok(Some(Arc::new(self.case(pair, *summary, reader)?))),
        }
    }

    fn case(&self, pair: &str, summary: Summary, reader: &mut CaseReader<'_>) -> Result<StoredCase, Error> {
        let text = self.recording_of(pair, summary.recording.as_deref())?;
        // The baseline's totals stand in for these requests, so damage to them is no error.
        let requests = summary
            .may_have_a_requests_file()
            .then(|| read_text(&self.root.join(requests_file(pair)), MAX_RECORDING_BYTES).ok()?);
        reader
            .read(summary, text.as_deref(), requests.flatten().as_deref())
            .map_err(|error| Error::in_file(recording_file(pair), &error))
    }

    pub fn called_tools(&self) -> CalledTools {
        CalledTools(Arc::new(self.clone()))
    }

    /// A damaged scenario is left out here, and reported when it is run.
    fn stored_tools(&self) -> &StoredTools {
        self.tools.get_or_init(|| {
            let mut tools = StoredTools::default();
            for name in self.scenario_names().unwrap_or_default() {
                let suite = self.stored(&name, &self.root.to_string_lossy()).unwrap_or_default();
                let offered = tools.offered.entry(name).or_default();
                for case in suite.cases.values() {
                    let recorded = case.recording.ledger();
                    let called = case.ledger().called_tools().into_iter().chain(recorded.called_tools());
                    tools.called.extend(called.map(str::to_owned));
                    // Neither accepted requests nor a script's have been sent to a model.
                    offered.extend(recorded.offered_tools());
                }
            }
            tools
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct StoredTools {
    called: HashSet<String>,
    /// The tools that each scenario's recorded requests define.
    offered: HashMap<String, HashSet<String>>,
}

impl AdviceContext for Project {
    fn is_called(&self, tool: &str) -> bool {
        self.stored_tools().called.contains(tool)
    }

    fn was_offered(&self, scenario: &str, tool: &str) -> bool {
        self.stored_tools().offered.get(scenario).is_some_and(|tools| tools.contains(tool))
    }

    fn spelling(&self, dialect: &str) -> Spelling {
        spendgate_wire::spelling(dialect)
    }
}
