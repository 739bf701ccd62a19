//! A suite of tests in a shell script, which speaks the plugins' protocol with curl.

use serde_json::{Value, json};
use spendgate_tests::provider::Options;
use spendgate_tests::{Bill, Outcome, Project, Provider, Reply};

use crate::support::project;

const POLICY: &str =
    "You answer the customers of a garden shop, briefly and only from its written policies. ";
const FUNCTIONS: &str = r#"
post() { curl --silent --fail --json "$@"; }
tell() { post "$2" "$SPENDGATE_URL/spendgate/$1"; }
ask() { post "$@" "$OPENAI_BASE_URL/chat/completions" -H "authorization: Bearer $OPENAI_API_KEY"; }
"#;

#[derive(Clone)]
pub(crate) struct Test {
    pub(crate) name: String,
    /// The user's turns in one conversation.
    pub(crate) questions: Vec<String>,
    pub(crate) system: String,
    /// More fields for the body of each request.
    pub(crate) options: Value,
    /// Shell commands that run before its first request.
    pub(crate) first: &'static str,
    /// Shell commands that run before it ends.
    pub(crate) last: &'static str,
}

pub(crate) fn test(name: &str, question: &str) -> Test {
    let (name, questions, system) = (name.into(), vec![question.into()], POLICY.repeat(4));
    Test { name, questions, system, options: json!({}), first: ":", last: ":" }
}

pub(crate) fn test_without_calls(name: &str) -> Test {
    Test { questions: Vec::new(), ..test(name, "") }
}

/// A table of tests that are named by their position, as `test_row[0]`.
pub(crate) fn rows(questions: &[&str]) -> Vec<Test> {
    let row = |(position, question): (usize, &&str)| test(&format!("test_row[{position}]"), question);
    questions.iter().enumerate().map(row).collect()
}

/// Named `test_0` and so on, each with a question of its own.
pub(crate) fn tests(count: usize) -> Vec<Test> {
    let question = |n| format!("Is item{n} still sold in size{n} today?");
    (0..count).map(|n| test(&format!("test_{n}"), &question(n))).collect()
}

pub(crate) fn answer(task: &str, turn: usize) -> String {
    format!("Answer {turn} to this: {task}")
}

pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Test {
    pub(crate) fn bodies(&self) -> Vec<Value> {
        let mut messages = vec![json!({ "role": "system", "content": self.system })];
        let turn = |(turn, question)| {
            messages.push(json!({ "role": "user", "content": question }));
            let mut body = json!({ "model": "gpt-4o", "messages": messages });
            body.as_object_mut().unwrap().extend(self.options.as_object().unwrap().clone());
            messages.push(json!({ "role": "assistant", "content": answer(&self.questions[0], turn) }));
            body
        };
        self.questions.iter().enumerate().map(turn).collect()
    }

    /// A shell command that sends its first request, with the case named in a header and no plugin.
    pub(crate) fn by_header(&self) -> String {
        let header = quoted(&format!("x-spendgate-case: {}", self.name));
        format!("ask {} -H {header}", quoted(&self.bodies()[0].to_string()))
    }

    pub(crate) fn script(&self) -> String {
        let told = |outcome: &str| quoted(&json!({ "case": self.name, "outcome": outcome }).to_string());
        let asks =
            Vec::from_iter(self.bodies().iter().map(|body| format!("ask {} && ", quoted(&body.to_string()))));
        let (passed, failed, asks) = (told("passed"), told("failed"), asks.concat());
        let (first, last) = (self.first, self.last);
        format!(
            "if tell start {passed} | grep -q true; then tell end {}\n\
             elif {first} && {asks}{last}; then tell end {passed}\n\
             else tell end {failed} | grep -q true || status=1; fi\n",
            told("skipped")
        )
    }
}

pub(crate) fn script(tests: &[Test]) -> String {
    format!("{FUNCTIONS}{}exit ${{status:-0}}\n", String::from_iter(tests.iter().map(Test::script)))
}

/// A provider whose model gives the answers that a test's later turns quote.
pub(crate) fn answering() -> Options {
    Provider::with().model(|conversation| Reply::text(answer(conversation.task(), conversation.turn())))
}

pub(crate) struct Suite {
    pub(crate) project: Project,
    pub(crate) provider: Provider,
}

impl Suite {
    /// The scenario `suite`, not yet recorded.
    pub(crate) fn new(tests: &[Test]) -> Self {
        Self::served_by(answering().start(), tests)
    }

    pub(crate) fn served_by(provider: Provider, tests: &[Test]) -> Self {
        let suite = Self { project: project().upstream(&provider), provider };
        suite.set(tests).rules("");
        suite
    }

    #[track_caller]
    pub(crate) fn recorded(tests: &[Test]) -> Self {
        let suite = Self::new(tests);
        suite.record();
        suite
    }

    /// Records the whole suite, and returns what that cost.
    #[track_caller]
    pub(crate) fn record(&self) -> Bill {
        let (outcome, bill) = (self.project.judge("baseline refresh --live"), self.provider.take_bill());
        outcome.assert_exit(0).run().assert_billed(bill);
        bill
    }

    /// Records what is stale, and returns what that cost.
    #[track_caller]
    pub(crate) fn record_stale(&self) -> Bill {
        self.project.spendgate("baseline refresh --live --only-stale").assert_exit(0);
        self.provider.take_bill()
    }

    /// What the provider bills for the suite as it is now.
    pub(crate) fn true_bill(&self) -> Bill {
        self.project.spendgate("run -- sh suite.sh");
        self.provider.take_bill()
    }

    /// Commits the project as it is now, on the branch `main`.
    pub(crate) fn commit_as_main(&self) {
        self.project.git("init --initial-branch main");
        self.project.commit();
    }

    pub(crate) fn set(&self, tests: &[Test]) -> &Self {
        self.project.write("suite.sh", script(tests));
        self
    }

    /// Replaces the tests with any script, which can use `ask` and `tell`.
    pub(crate) fn run(&self, script: &str) -> &Self {
        self.project.write("suite.sh", format!("{FUNCTIONS}{script}\n"));
        self
    }

    pub(crate) fn rules(&self, rest: &str) -> &Self {
        self.project.write("budgets/suite.toml", format!("command = ['sh', 'suite.sh']\n{rest}"));
        self
    }

    /// Runs a command that must not reach the provider.
    #[track_caller]
    pub(crate) fn free(&self, line: &str) -> Outcome {
        let outcome = self.project.judge(line);
        assert!(self.provider.log().is_empty(), "the provider was called\n{outcome}");
        outcome
    }
}
