//! What is written is read back whole.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::budget::Ending;
use crate::budget::Variables;
use crate::cost::Metrics;
use crate::ledger::{Answer, Ledger, Record, RecordKind, Usage, Usd};
use crate::replay::{Lack, Recording};
use crate::testing::{Agent, request};
use crate::util::Scrubber;

const HOST: &str = "api.example.test";

/// A conversation of two turns, the second of which began after a second.
fn recording(system: &str) -> Recording {
    let mut agent = Agent::live();
    let turns = [system, "user: Hello.", "assistant: Welcome.", r#"user: {"accepted":true}"#];
    agent.ask(request(&turns[..2]), turns[2], Usage::new(20, 3));
    agent.ask(request(&turns), "assistant: Noted.", Usage::new(30, 2).with_cache(20, 5, 5));
    let mut ledger = agent.end(Ending::Completed).ledger;
    for (second, record) in (0..).zip(&mut ledger.records) {
        record.upstream = HOST.into();
        record.answer = Some(Answer::new(200, format!(r#"{{"turn":{second}}}"#)));
        [record.started, record.first_byte, record.ended] =
            [0, 250, 900].map(|millis| Duration::from_millis(1000 * second + millis));
    }
    Recording::of(&ledger, Timestamp::from_second(1_800_000_000).unwrap())
}

fn measurements() -> Measurements {
    let samples =
        [("requests".to_owned(), vec![2.0, 3.0]), ("cost_usd".to_owned(), vec![0.25, 0.375])].into();
    Measurements {
        varying: Default::default(),
        variables: Some(Arc::new(Variables {
            keys: ["OPENAI_API_KEY".to_owned()].into(),
            ..Variables::default()
        })),
        live: Some(Samples { runs: 3, completed: 2, samples, recorded_cost_usd: Usd::from_dollars(0.25) }),
    }
}

/// The text of a case's baseline, and that of its recording's file.
fn write(recording: Recording, accepted: Option<Recording>, measured: Measurements) -> [String; 2] {
    let (known, metrics) = ([("loop refund".to_owned(), 4.0)].into(), Metrics::default());
    let draft = Draft { recording: Arc::new(recording), accepted, measured, known, metrics };
    let (summary, text) = draft.into_files(Some("test_refund[é]".into()), &Scrubber::default(), "");
    [BaselineFile::Case(Box::new(summary)).to_text().unwrap(), text]
}

fn read([baseline, text]: &[String; 2]) -> StoredCase {
    let Ok(BaselineFile::Case(summary)) = BaselineFile::parse(baseline) else { panic!("{baseline}") };
    assert_eq!(summary.recording, Some(Recording::hash(text)));
    StoredCase::parse(*summary, Some(text), None, "").unwrap()
}

#[test]
fn a_case_is_read_back_with_any_of_its_sections() {
    for (has_accepted, has_measured) in [(false, false), (true, false), (false, true), (true, true)] {
        let lacks = BTreeSet::from([Lack::Options, Lack::ImageSizes]);
        let recorded = recording("system: Be brief.").lacking(lacks.clone());
        let accepted = has_accepted.then(|| recording("system: Be brief and kind."));
        let measured = if has_measured { measurements() } else { Measurements::default() };
        let files = write(recorded.clone(), accepted.clone(), measured.clone());

        let case = read(&files);
        assert_eq!((case.name(), case.known.size("loop refund")), ("test_refund[é]", Some(4.0)));
        assert_eq!((&case.measured, case.summary.runs), (&measured, has_measured.then_some(3)));
        assert_eq!((case.recording.lacks(), case.priced_at()), (&lacks, recorded.recorded_at()));
        let held_to = accepted.as_ref().unwrap_or(&recorded);
        for (read, written) in
            [(case.recording.ledger(), recorded.ledger()), (case.ledger(), held_to.ledger())]
        {
            assert_eq!(read.records.len(), 2);
            for (read, written) in read.records.iter().zip(&written.records) {
                assert_eq!((read.request.digest(), &read.bill), (written.request.digest(), &written.bill));
                assert_eq!(
                    (&*read.upstream, read.parent, &read.reply.blocks),
                    (HOST, written.parent, &written.reply.blocks)
                );
                assert_eq!(
                    [read.started, read.first_byte, read.ended],
                    [written.started, written.first_byte, written.ended]
                );
            }
        }
        assert_eq!(write(Recording::clone(&case.recording), case.accepted, case.measured), files);
    }
}

#[test]
fn a_key_that_an_unmetered_endpoint_issues_is_not_stored() {
    const KEY: &str = "Dummy07QwErTyUiOpAsDfGh";
    let document = serde_json::Value::from(format!(r#"{{"key": "{KEY}", "next": "use {KEY}"}}"#)).to_string();
    let bytes = [b"\xff password=", KEY.as_bytes()].concat().into();
    let answer = Some(Answer { bytes, ..Answer::new(200, document) });
    let record = Record { kind: RecordKind::Unmetered, answer, ..Record::default() };
    let ledger = Ledger { records: vec![record], ..Ledger::default() };
    let text = Recording::of(&ledger, Timestamp::default()).to_text(&Scrubber::default(), "");
    let stored = Recording::parse(&text, "").unwrap().exchanges()[0].answer.clone().unwrap();
    assert!(!text.contains(KEY) && !String::from_utf8_lossy(&stored.bytes).contains(KEY), "{text}");
}

#[test]
fn a_section_that_is_cut_off_is_an_error_at_its_line() {
    let [_, text] = write(recording("system: Be brief."), None, measurements());
    let error = StoredCase::parse(Summary::default(), Some(&text[..text.len() - 9]), None, "").unwrap_err();
    assert_eq!(error.line.map(|(number, _)| number), Some(text.lines().count()));
}
