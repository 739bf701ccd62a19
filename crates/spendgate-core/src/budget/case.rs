//! Cases: the named parts of a run, such as its tests. Each has a baseline and a recording of its own.
//!
//! A case's baseline is a few lines for people to review. Its figures are worked out from its recording, which
//! also holds, after a line of its own, the changed requests that a refresh with no key has accepted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::baseline::{parse_stored, stored_text};
use super::{Baseline, Samples};
use crate::cost::Metrics;
use crate::ledger::{Ledger, OUTSIDE, Usd};
use crate::replay::{Openings, Recording};
use crate::util::{Digest, FileError, Scrubber, text};

pub(crate) const ACCEPTED: &str = "{\"accepted\":true}";

/// Whether a case is work that tests share, which is counted once however often it is repeated.
pub fn is_shared(case: &str) -> bool {
    case == OUTSIDE || case.starts_with("(fixture ")
}

/// The name under which a case is reported and stored. A test's id may hold a key, or a whole document.
pub fn case_name(given: &str, scrubber: &Scrubber) -> String {
    const MAX_BYTES: usize = 400;
    let name = scrubber.scrub(given);
    match name.len() > MAX_BYTES {
        true => format!(
            "{}…{:.8}",
            &name[..name.floor_char_boundary(MAX_BYTES - 20)],
            Digest::of([&name]).to_string()
        ),
        false => name,
    }
}

/// `budgets/baselines/SCENARIO/FILE.toml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseBaseline {
    format: u32,
    pub case: String,
    pub note: Option<String>,
    requests: u64,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cost_usd: Option<Usd>,
    /// The hash of its recording.
    pub recording: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) known: BTreeMap<String, f64>,
    pub(crate) live: Option<Samples>,
}

impl CaseBaseline {
    pub(crate) fn of(case: &str, whole: Baseline, recording: &str) -> Self {
        let Metrics { requests, input_tokens, output_tokens, cost_usd, .. } = whole.cold().metrics;
        Self {
            format: Baseline::FORMAT,
            case: case.to_owned(),
            note: None,
            requests,
            input_tokens,
            output_tokens,
            cost_usd,
            recording: Recording::hash(recording),
            known: whole.known,
            live: whole.live.filter(|live| live.runs > 1),
        }
    }

    /// Its requests, tokens and cost.
    pub(crate) fn spend(&self) -> (u64, Option<u64>, Option<Usd>) {
        let tokens =
            self.input_tokens.zip(self.output_tokens).map(|(input, output)| input.saturating_add(output));
        (self.requests, tokens, self.cost_usd)
    }

    pub fn parse(text: &str) -> Result<Self, FileError> {
        parse_stored(text)
    }

    pub fn to_text(&self) -> Result<String, FileError> {
        stored_text(self)
    }

    /// The name of a case's files. The hash keeps apart the names that differ only in what a path cannot hold.
    pub fn file_stem(case: &str) -> String {
        let words = case.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut slug = Vec::from_iter(words).join("-").to_ascii_lowercase();
        slug.truncate(100);
        format!("{slug}-{:.12}", Digest::of([case]).to_string()).trim_start_matches('-').to_owned()
    }

    pub fn is_file_stem(stem: &str) -> bool {
        stem.rsplit('-')
            .next()
            .is_some_and(|hash| hash.len() == 12 && hash.bytes().all(|it| it.is_ascii_hexdigit()))
    }
}

#[derive(Clone, Debug)]
pub struct StoredCase {
    /// What a replay serves, and its text.
    pub recording: Arc<Recording>,
    text: Arc<str>,
    pub(crate) held_to: Arc<HeldTo>,
    /// The commit that the suite is held to lacks it.
    pub is_added: bool,
}

#[derive(Debug)]
pub(crate) struct HeldTo {
    pub(crate) baseline: CaseBaseline,
    pub(crate) recording: Arc<Recording>,
    accepted: Option<Recording>,
}

impl HeldTo {
    pub(crate) fn ledger(&self) -> &Ledger {
        self.accepted.as_ref().unwrap_or(&self.recording).ledger()
    }
}

impl StoredCase {
    /// Reads a case as if it had been recorded in `folder`.
    pub fn parse(baseline: CaseBaseline, text: &str, folder: &str) -> Result<Self, FileError> {
        let mut lines = text.split_inclusive('\n');
        let text: String = lines.by_ref().take_while(|line| line.trim() != ACCEPTED).collect();
        let accepted = Some(lines.collect::<String>()).filter(|accepted| !accepted.is_empty());
        let accepted = accepted.map(|accepted| Recording::parse(&accepted, folder)).transpose()?;
        let recording = Arc::new(Recording::parse(&text, folder)?);
        let held_to = Arc::new(HeldTo { baseline, recording: recording.clone(), accepted });
        Ok(Self { recording, text: text.into(), held_to, is_added: false })
    }

    pub fn recording_in(&self, folder: &str) -> Result<Arc<Recording>, FileError> {
        Recording::parse(&self.text, folder).map(Arc::new)
    }
}

/// The stored cases of a scenario, by name.
#[derive(Clone, Debug, Default)]
pub struct Suite(pub BTreeMap<String, StoredCase>);

impl Suite {
    /// These recordings, held to the baselines of an earlier version of the suite. Says whether any differs.
    ///
    /// A case keeps its earlier baseline under a new name, and one whose files were deleted gets them back.
    pub fn held_to(&self, earlier: &Self) -> (Self, bool) {
        let openings = Openings::of(earlier.0.iter().map(|(name, case)| (name, &*case.recording)));
        let mut gone =
            BTreeSet::from_iter(earlier.0.keys().map(String::as_str).filter(|it| !self.0.contains_key(*it)));
        let (mut cases, mut differs) = (self.0.clone(), false);
        for (name, case) in &mut cases {
            let mut roots = case.recording.exchanges().iter().filter(|exchange| exchange.parent.is_none());
            let former = earlier.0.get_key_value(name).map(|(name, _)| name.as_str());
            let former = former
                .or_else(|| roots.find_map(|it| openings.find(name, &it.request, |it| gone.contains(it))));
            case.is_added = former.is_none();
            if let Some(former) = former {
                gone.remove(former);
                differs |= case.held_to.baseline != earlier.0[former].held_to.baseline;
                case.held_to = earlier.0[former].held_to.clone();
            }
        }
        cases.extend(gone.into_iter().map(|name| (name.to_owned(), earlier.0[name].clone())));
        (Self(cases), differs)
    }
}

/// Which cases are run and judged. By default, all are.
#[derive(Clone, Debug)]
pub enum Selection {
    /// The patterns of `--case`, if there are any.
    Patterns(Vec<String>),
    /// A case that chaos strikes, and the test that makes it run.
    Exactly(BTreeSet<String>),
}

impl Default for Selection {
    fn default() -> Self {
        Self::Patterns(Vec::new())
    }
}

impl Selection {
    pub fn is_all(&self) -> bool {
        matches!(self, Self::Patterns(patterns) if patterns.is_empty())
    }

    pub fn has(&self, case: &str) -> bool {
        match self {
            Self::Patterns(patterns) => {
                self.is_all() || patterns.iter().any(|pattern| fits_case(pattern, case))
            }
            Self::Exactly(names) => names.contains(case),
        }
    }
}

/// A pattern may fit any part of a name that does not start or end within a word.
pub fn fits_case(pattern: &str, case: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let breaks =
        case.char_indices().filter(|(_, c)| !is_word(*c)).flat_map(|(at, c)| [at, at + c.len_utf8()]);
    let ends = Vec::from_iter([0].into_iter().chain(breaks).chain([case.len()]));
    // Most names fail this at once.
    text::glob(&format!("*{pattern}*"), case)
        && (0..ends.len())
            .any(|start| ends[start..].iter().any(|&end| text::glob(pattern, &case[ends[start]..end])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_fits_whole_words_of_a_name() {
        let name = "tests/test_shop.py::test_refund[row-10]";
        for pattern in [name, "test_refund", "TEST_RE*", "*refund*", "test_shop.py", "row-10", "*"] {
            assert!(fits_case(pattern, name), "{pattern}");
        }
        for pattern in ["refund", "row-1", "test_refund_twice"] {
            assert!(!fits_case(pattern, name), "{pattern}");
        }
    }

    #[test]
    fn any_name_gets_a_plain_file_of_its_own() {
        let names = ["../../etc/passwd", "Refund", "refund", "退款", "", &"x".repeat(999)];
        let stems = BTreeSet::from_iter(names.map(CaseBaseline::file_stem));
        assert_eq!(stems.len(), names.len());
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        assert!(stems.iter().all(|stem| stem.len() < 120 && stem.chars().all(is_plain)), "{stems:?}");
    }
}
