//! The text of any file that spendgate keeps or that people write.

#![no_main]

use std::sync::Arc;

use spendgate_core::analysis::Spelling;
use spendgate_core::budget::{Purpose, Scenario, Selection, Settings, Volumes};
use spendgate_core::chaos::Profile;
use spendgate_core::cost::{PriceBook, Table};
use spendgate_core::judge::{AdviceContext, CalledTools, Judge};
use spendgate_core::replay::{Recording, Script};
use spendgate_core::report::{Conversation, Report};
use spendgate_core::stored::{BaselineFile, FaultBaseline, StoredCase, Suite, Summary};
use spendgate_core::util::Scrubber;
use spendgate_core::{Pricing, Run};

/// A project in which every tool is offered, and none is called.
struct Unused;

impl AdviceContext for Unused {
    fn is_called(&self, _tool: &str) -> bool {
        false
    }

    fn was_offered(&self, _scenario: &str, _tool: &str) -> bool {
        true
    }

    fn spelling(&self, dialect: &str) -> Spelling {
        spendgate_wire::spelling(dialect)
    }
}

/// What `show` and `advise` do with a recording.
fn read(recording: Recording) {
    let (book, scenario, ledger) = (PriceBook::default(), Scenario::default(), recording.ledger());
    let pricing = Pricing { book: &book, date: recording.recorded_at() };
    let _ = Conversation {
        ledger,
        pricing,
        scrubber: &Scrubber::default(),
        cases: &Selection::default(),
        call: None,
    }
    .text();
    Judge::new("fuzzed", &scenario, &book, pricing.date, Purpose::Describe)
        .with_advice(Some(CalledTools(Arc::new(Unused))))
        .advise(&Run { ledger: ledger.clone(), ..Run::default() })
        .to_string();
}

/// What a gate does with a baseline that has no recording, which takes the earlier formats through their migration.
fn open(baseline: BaselineFile) {
    let _ = baseline.to_text();
    if let BaselineFile::Case(summary) = baseline {
        let _ = StoredCase::parse(*summary, None, None, "/project");
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let errors = [
        Scenario::parse(text, &Scenario::default()).err(),
        Settings::parse(text).err(),
        Script::parse(text).err(),
        Table::parse(text).err(),
        Profile::parse("fuzzed", text).map(|profile| profile.to_text()).err(),
        BaselineFile::parse(text).map(open).err(),
        StoredCase::parse(Summary::default(), Some(text), None, "/project").err(),
        FaultBaseline::parse(text).map(|stored| stored.to_text()).err(),
        Volumes::parse(text).map(|volumes| volumes.to_text()).err(),
        Suite::parse_names(text).err(),
        Recording::parse(text, "/project").map(read).err(),
        Report::parse(text).map(|report| report.to_string()).err(),
    ];
    errors.iter().flatten().for_each(|error| drop(error.in_file("fuzzed")));
});
