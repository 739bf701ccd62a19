//! The files in `budgets/baselines/`. Each is a few lines for people to review. A gate works a case's figures out
//! from its requests, so that new prices or a better model of the cache move both sides of a comparison alike.

use serde::Deserialize;

use super::{Summary, migrate};
use crate::cost::Metrics;
use crate::ledger::OUTSIDE;
use crate::util::{Digest, FileError, from_toml};

const HEADING: &str = "# Written by `spendgate baseline refresh`. Review it like code, and do not edit it.\n";

#[derive(Clone, Debug)]
pub enum BaselineFile {
    /// It only says that each case has a baseline in the folder of this name.
    Suite,
    Case(Box<Summary>),
}

impl BaselineFile {
    pub fn parse(text: &str) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
            #[serde(default)]
            cases: bool,
        }
        let corrupt = |error: FileError| FileError {
            message: format!(
                "the baseline is corrupt ({}); restore it from version control, or delete it and refresh",
                error.message
            ),
            ..error
        };
        let head: Head = from_toml(text).map_err(corrupt)?;
        migrate::check_readable(head.format)?;
        if head.cases {
            return Ok(Self::Suite);
        }
        Ok(Self::Case(Box::new(migrate::summary(head.format, text).map_err(corrupt)?)))
    }

    pub fn to_text(&self) -> Result<String, FileError> {
        let format = migrate::CURRENT;
        match self {
            Self::Suite => Ok(format!(
                "{HEADING}# Each case has a baseline in the folder of this name.\nformat = {format}\ncases = true\n"
            )),
            Self::Case(summary) => match toml::to_string(summary) {
                Ok(text) => Ok(format!("{HEADING}format = {format}\n{text}")),
                Err(error) => Err(FileError::new(format!("cannot be written: {error}"))),
            },
        }
    }

    /// The name of a case's files. The hash keeps apart the names that differ only in what a path cannot hold.
    pub fn file_stem(case: &str) -> String {
        let words =
            case.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut slug = Vec::from_iter(words).join("-").to_ascii_lowercase();
        slug.truncate(100);
        format!("{slug}-{:.12}", Digest::of([case]).to_string()).trim_start_matches('-').to_owned()
    }

    pub fn is_file_stem(stem: &str) -> bool {
        stem.rsplit('-')
            .next()
            .is_some_and(|hash| hash.len() == 12 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }
}

impl Summary {
    pub(super) fn of(metrics: &Metrics) -> Self {
        let Metrics { requests, input_tokens, output_tokens, cost_usd, .. } = *metrics;
        Self { requests, input_tokens, output_tokens, cost_usd, ..Self::default() }
    }

    pub fn name(&self) -> &str {
        self.case.as_deref().unwrap_or(OUTSIDE)
    }

    pub fn total_tokens(&self) -> Option<u64> {
        Some(self.input_tokens?.saturating_add(self.output_tokens?))
    }

    /// Whether its accepted requests may be in `budgets/requests/`.
    pub fn may_have_a_requests_file(&self) -> bool {
        self.earlier.has_totals()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn any_name_gets_a_plain_file_of_its_own() {
        let names = ["../../etc/passwd", "Refund", "refund", "退款", "", &"x".repeat(999)];
        let stems = BTreeSet::from_iter(names.map(BaselineFile::file_stem));
        assert_eq!(stems.len(), names.len());
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        assert!(stems.iter().all(|stem| stem.len() < 120 && stem.chars().all(is_plain)), "{stems:?}");
    }
}
