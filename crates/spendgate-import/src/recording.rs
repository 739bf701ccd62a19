//! spendgate's own recordings, read as the run that made them.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use spendgate_core::replay::Recording;
use spendgate_core::{Fit, Source};

use crate::{Error, Format, Imported};

/// Whether a file's first line is that of a recording, in any format.
pub(crate) fn starts_with(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Header {
        format: Option<u32>,
        recorded_at: Option<IgnoredAny>,
    }
    matches!(serde_json::from_slice(line), Ok(Header { format: Some(_), recorded_at: Some(_) }))
}

pub(crate) fn read(path: &Path, text: &str) -> Result<Imported, Error> {
    let folder = std::env::current_dir().unwrap_or_default();
    let recording = Recording::parse(text, &folder.to_string_lossy()).map_err(|error| {
        let line = error.line.map(|(number, _)| format!("line {number}: ")).unwrap_or_default();
        Error::new(path, format!("{line}{}", error.message))
    })?;
    let mut ledger = recording.ledger().clone();
    for record in &mut ledger.records {
        record.made_at = Some(recording.recorded_at());
        (record.source, record.fit) = (Source::Import, Fit::Unrecorded);
    }
    let notes = vec!["a recording leaves out the attempts that failed and were retried".into()];
    Ok(Imported { format: Some(Format::Recording), ledger, notes, ..Imported::empty(path) })
}
