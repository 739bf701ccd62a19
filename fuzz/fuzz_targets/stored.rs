//! The text of any file that spendgate keeps or that people write.

#![no_main]

use spendgate_core::budget::{Baseline, Scenario, Settings};
use spendgate_core::chaos::{Profile};
use spendgate_core::replay::{Recording, Script};
use spendgate_core::report::{Report, ReportExt};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let errors = [
        Scenario::parse(text, &Scenario::default()).err(),
        Settings::parse(text).err(),
        Script::parse(text).err(),
        Profile::parse("fuzzed", text).map(|profile| profile.to_text()).err(),
        Baseline::parse(text).map(|baseline| baseline.to_text()).err(),
        Recording::parse(text, "/project").map(|recording| recording.ledger().estimator()).err(),
        Report::parse(text).map(|report| report.to_string()).err(),
    ];
    errors.iter().flatten().for_each(|error| drop(error.in_file("fuzzed")));
});
