//! An agent that sends a list of requests, each by itself, with curl.

use serde_json::Value;
use spendgate_tests::{Project, Provider, Reply};

use crate::support::project;

/// A provider that caches, and answers each task in words of its own.
pub(crate) fn provider() -> Provider {
    Provider::with().cache().model(|it| Reply::text(format!("On “{:.40}”: yes.", it.task()))).start()
}

/// A project whose scenario `batch` sends these bodies.
pub(crate) fn project_sending(provider: &Provider, bodies: &[Value]) -> Project {
    let project = project().upstream(provider);
    project.write("budgets/batch.toml", "command = ['sh', '-e', 'batch.sh']");
    send(&project, bodies);
    project
}

/// A body with `max_tokens` goes to Anthropic.
pub(crate) fn send(project: &Project, bodies: &[Value]) {
    send_with(project, bodies, |_| String::new());
}

pub(crate) fn send_as_cases(project: &Project, bodies: &[Value]) {
    send_with(project, bodies, |index| format!("--header 'x-spendgate-case: row-{index}'"));
}

fn send_with(project: &Project, bodies: &[Value], flags: fn(usize) -> String) {
    let line = |(index, body): (usize, &Value)| {
        project.write(&format!("bodies/{index}.json"), body.to_string());
        let url = match body.get("max_tokens") {
            Some(_) => "$ANTHROPIC_BASE_URL/v1/messages",
            None => "$OPENAI_BASE_URL/chat/completions",
        };
        format!(
            "curl --silent --fail --output /dev/null --json @bodies/{index}.json {} {url}\n",
            flags(index)
        )
    };
    project.write("batch.sh", String::from_iter(bodies.iter().enumerate().map(line)));
}

/// Sentences whose words depend on `topic`, so that no two topics read alike.
pub(crate) fn prose(topic: &str, sentences: usize) -> String {
    let words = [
        "order", "parcel", "refund", "invoice", "garden", "ladder", "season", "account", "voucher", "return",
    ];
    let word = |at: usize| words[at % words.len()];
    let sentence =
        |n: usize| format!("The {topic} {} needs a {topic}-{} by rule {n}.\n", word(n), word(3 * n + 1));
    (0..sentences).map(sentence).collect()
}
