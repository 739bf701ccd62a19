//! A suite of tests in a shell script, which speaks the plugins' protocol with curl.

use serde_json::{Value, json};
use spendgate_tests::{Outcome, Project, Provider, Reply};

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
    /// Shell commands that run before it ends.
    pub(crate) last: &'static str,
}

pub(crate) fn test(name: &str, question: &str) -> Test {
    Test { name: name.into(), questions: vec![question.into()], system: POLICY.repeat(4), last: ":" }
}

/// Named `test_0` and so on, each with a question of its own.
pub(crate) fn tests(count: usize) -> Vec<Test> {
    let question = |n| format!("Is item{n} still sold in size{n} today?");
    (0..count).map(|n| test(&format!("test_{n}"), &question(n))).collect()
}

fn answer(task: &str, turn: usize) -> String {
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
            let body = json!({ "model": "gpt-4o", "messages": messages });
            messages.push(json!({ "role": "assistant", "content": answer(&self.questions[0], turn) }));
            body
        };
        self.questions.iter().enumerate().map(turn).collect()
    }

    fn script(&self) -> String {
        let told = |outcome: &str| quoted(&json!({ "case": self.name, "outcome": outcome }).to_string());
        let asks =
            Vec::from_iter(self.bodies().iter().map(|body| format!("ask {} && ", quoted(&body.to_string()))));
        let (passed, failed, asks, last) = (told("passed"), told("failed"), asks.concat(), self.last);
        format!(
            "if tell start {passed} | grep -q true; then tell end {}\n\
             elif {asks}{last}; then tell end {passed}\n\
             else tell end {failed} | grep -q true || status=1; fi\n",
            told("skipped")
        )
    }
}

pub(crate) fn script(tests: &[Test]) -> String {
    format!("{FUNCTIONS}{}exit ${{status:-0}}\n", String::from_iter(tests.iter().map(Test::script)))
}

pub(crate) struct Suite {
    pub(crate) project: Project,
    pub(crate) provider: Provider,
}

impl Suite {
    /// The scenario `suite`, not yet recorded.
    pub(crate) fn new(tests: &[Test]) -> Self {
        let provider = Provider::with().model(|it| Reply::text(answer(it.task(), it.turn()))).start();
        let suite = Self { project: project().upstream(&provider), provider };
        suite.set(tests).rules("");
        suite
    }

    #[track_caller]
    pub(crate) fn recorded(tests: &[Test]) -> Self {
        let suite = Self::new(tests);
        let outcome = suite.project.judge("baseline refresh --live");
        outcome.assert_exit(0).run().assert_billed(suite.provider.take_bill());
        suite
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
