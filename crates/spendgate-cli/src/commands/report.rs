use std::path::PathBuf;

use clap::Args;
use spendgate::internal::read_text;
use spendgate::{Error, Report, Verdict};

use super::scenarios;
use crate::options::ReportFiles;
use spendgate_core::judge;

const MAX_BYTES: u64 = 1 << 30;

/// Merge JSON reports, and convert them to other formats
#[derive(Args, Debug)]
#[command(after_help = "Example:\n  spendgate report shard-*.json --report chaos.html")]
pub(crate) struct Merge {
    /// Reports written with --report FILE.json
    #[arg(value_name = "FILE", required = true)]
    parts: Vec<PathBuf>,
    #[command(flatten)]
    reports: ReportFiles,
}

impl Merge {
    pub(super) fn run(self) -> Result<Verdict, Error> {
        let read = |path: &PathBuf| {
            let text = read_text(path, MAX_BYTES)?;
            let text = text.ok_or_else(|| {
                Error::new(format!("the report {} does not exist; check the path", path.display()))
            })?;
            Report::parse(&text).map_err(|error| Error::in_file(path, &error))
        };
        scenarios::publish(
            &judge::merge(self.parts.iter().map(read).collect::<Result<_, _>>()?),
            &self.reports,
        )
    }
}
