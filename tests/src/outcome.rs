//! What a command did, with assertions that show its output when they fail.

use std::fmt;

use serde_json::Value;

use crate::{Bill, items, text};

#[derive(Debug)]
pub struct Outcome {
    pub(crate) line: String,
    /// `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub(crate) report: Option<Value>,
}

impl Outcome {
    #[track_caller]
    pub fn assert_exit(&self, code: i32) -> &Self {
        assert!(self.code == Some(code), "expected exit code {code}\n{self}");
        self
    }

    /// Asserts that stdout or stderr holds `fact`.
    /// Asserts that a replay kept to every limit, and objects only that a prompt has changed.
    #[track_caller]
    pub fn assert_only_prompt_changed(&self) -> &Self {
        let findings = items(&self.assert_exit(3).run().json["findings"]);
        let mut serious = findings.iter().filter(|finding| finding["severity"] != "warn");
        assert!(serious.all(|finding| finding["check"] == "changed-prompt"), "{self}");
        self
    }

    #[track_caller]
    pub fn assert_mentions(&self, fact: &str) -> &Self {
        assert!(self.stdout.contains(fact) || self.stderr.contains(fact), "expected {fact:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn report(&self) -> &Value {
        let Some(report) = &self.report else { panic!("expected a JSON report\n{self}") };
        report
    }

    #[track_caller]
    pub fn runs(&self) -> Vec<RunReport<'_>> {
        items(&self.report()["runs"]).iter().map(|json| RunReport { json, outcome: self }).collect()
    }

    /// The report's only run.
    #[track_caller]
    pub fn run(&self) -> RunReport<'_> {
        let runs = self.runs();
        assert!(runs.len() == 1, "expected one run, found {}\n{self}", runs.len());
        runs[0]
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "$ {}\nexit code: {:?}", self.line, self.code)?;
        writeln!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)?;
        for run in self.report.iter().flat_map(|report| items(&report["runs"])).take(3) {
            writeln!(f, "--- report of {}", run["name"])?;
            for key in ["verdict", "metrics", "findings", "causes"] {
                writeln!(f, "{key}: {}", run[key])?;
            }
        }
        Ok(())
    }
}

/// One entry of the JSON report's `runs`.
#[derive(Clone, Copy, Debug)]
pub struct RunReport<'a> {
    pub json: &'a Value,
    outcome: &'a Outcome,
}

impl<'a> RunReport<'a> {
    #[track_caller]
    pub fn metric(self, name: &str) -> u64 {
        let Some(value) = self.json["metrics"][name].as_u64() else {
            panic!("expected a count for {name}\n{}", self.outcome)
        };
        value
    }

    #[track_caller]
    pub fn dollars(self) -> f64 {
        let Ok(dollars) = text(&self.json["metrics"]["cost_usd"]).parse() else {
            panic!("expected a cost\n{}", self.outcome)
        };
        dollars
    }

    /// The ledger's model requests.
    pub fn requests(self) -> Vec<&'a Value> {
        items(&self.json["ledger"]).iter().filter(|record| record["kind"] == "llm").collect()
    }

    /// The names of the cases whose `key`, such as `status` or `verdict`, has this value.
    pub fn cases_with(self, key: &str, value: &str) -> Vec<&'a str> {
        let cases = items(&self.json["cases"]).iter().filter(|case| case[key] == value);
        cases.map(|case| text(&case["name"])).collect()
    }

    pub fn has_finding(self, check: &str, severity: &str) -> bool {
        items(&self.json["findings"]).iter().any(|it| it["check"] == check && it["severity"] == severity)
    }

    #[track_caller]
    pub fn assert_finding(self, check: &str, severity: &str) -> Self {
        assert!(self.has_finding(check, severity), "expected {check} as {severity}\n{}", self.outcome);
        self
    }

    /// Asserts that the largest cause of the change in cost is `part`.
    #[track_caller]
    pub fn assert_main_cause(self, part: &str) -> Self {
        assert!(self.json["causes"][0]["part"] == part, "expected the cause {part:?}\n{}", self.outcome);
        self
    }

    /// Asserts that tokens and cost equal the bill. `requests` is left out: it counts unbilled ones too.
    #[track_caller]
    pub fn assert_billed(self, bill: Bill) -> Self {
        assert!(bill.requests > 0, "the provider billed nothing\n{}", self.outcome);
        for (name, billed) in [
            ("input_tokens", bill.input_tokens),
            ("cache_read_tokens", bill.cache_read_tokens),
            ("cache_write_tokens", bill.cache_write_tokens),
            ("output_tokens", bill.output_tokens),
            ("total_tokens", bill.total_tokens()),
        ] {
            assert!(self.metric(name) == billed, "{name} differs from {bill:?}\n{}", self.outcome);
        }
        assert!(
            (self.dollars() - bill.dollars()).abs() < 1e-8,
            "cost differs from {bill:?}\n{}",
            self.outcome
        );
        self
    }
}
