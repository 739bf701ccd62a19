//! The formats that a report can be written in. Each is a pure function of the report.
//!
//! This crate is internal to the `spendgate` binary.

mod html;
mod json;
mod junit;
mod markdown;
mod prometheus;
mod reading;

use std::path::Path;

use spendgate_core::report::Report;
use spendgate_core::util::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Markdown,
    Junit,
    Html,
    Prometheus,
}

const EXTENSIONS: [(&str, Format); 5] = [
    ("json", Format::Json),
    ("md", Format::Markdown),
    ("xml", Format::Junit),
    ("html", Format::Html),
    ("prom", Format::Prometheus),
];

impl Format {
    /// Returns the format that a file's extension names, in any letter case.
    pub fn of_path(path: &Path) -> Result<Self, String> {
        let extension = path.extension().unwrap_or_default();
        let known = EXTENSIONS.iter().find(|(name, _)| extension.eq_ignore_ascii_case(name));
        known.map(|&(_, format)| format).ok_or_else(|| {
            format!(
                "cannot tell the format of {}; end its name in one of {}",
                printable(&path.to_string_lossy()),
                EXTENSIONS.map(|(name, _)| format!(".{name}")).join(", ")
            )
        })
    }

    pub fn render(self, report: &Report) -> String {
        match self {
            Self::Json => json::render(report),
            Self::Markdown => markdown::render(report),
            Self::Junit => junit::render(report),
            Self::Html => html::render(report),
            Self::Prometheus => prometheus::render(report),
        }
    }
}
