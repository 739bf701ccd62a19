//! Releases of popular agents, each with a bug that a quick sweep must lead with. `ci/agents` installs them.

use std::collections::BTreeMap;
use std::{env, thread};

use serde_json::{Value, json};
use spendgate_tests::{Project, Provider, Reply};

use crate::real_agents::{installed, isolated};

/// Records the agent, and gives the lines that each run of a quick sweep wrote to `$EFFECTS`.
fn leads_with(
    (check, fault): (&str, &str),
    (command, rules): (Value, &str),
    plan: &[Reply],
    project: Project,
) -> Vec<Vec<String>> {
    let provider = Provider::with().plan(plan).start();
    let effects = project.path("effects").display().to_string();
    let project = project.upstream(&provider).env("EFFECTS", &effects).env("OTEL_SDK_DISABLED", "true");
    project.write("work/notes.txt", "one\ntwo\n");
    project.write(
        "budgets/task.toml",
        format!("command = {command}\nworkspace = 'work'\nparallel = true\n{rules}"),
    );
    project.spendgate("baseline refresh --live").assert_exit(0);
    provider.stop();
    project.write("effects", "");

    let quick = project.spawn("chaos --quick --report REPORT").wait_long();
    println!("{}", quick.stdout);
    let findings = quick.assert_exit(1).stdout.lines().filter(|line| line.starts_with("  fail ["));
    assert!(findings.take(3).any(|line| line.contains(check)), "{quick}");
    assert!(quick.runs().len() < 30);
    let mut struck = quick.runs().into_iter().filter(|run| run.json["chaos"]["cell"]["kind"] == fault);
    assert!(struck.any(|run| run.has_finding(check, "fail")), "{quick}");
    let mut runs: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (run, effect) in project.read("effects").lines().filter_map(|line| line.split_once(' ')) {
        runs.entry(run.into()).or_default().push(effect.into());
    }
    if let Ok(folder) = env::var("SPENDGATE_TEST_SWEEPS") {
        let test = thread::current().name().unwrap_or_default().replace("::", "-");
        let sweep = project.spawn(&format!("chaos --sweep --jobs 6 --report {folder}/{test}.json"));
        println!("{}", sweep.wait_long().stdout);
    }
    assert_eq!(provider.turned_away(), 0);
    runs.into_values().collect()
}

fn on_python(agent: &str) -> Value {
    let file = format!("{}/agents/frameworks/with_{agent}.py", env!("CARGO_MANIFEST_DIR"));
    json!([installed(&format!("{agent}/bin/python")), file])
}

fn refund_plan(last: Reply) -> [Reply; 3] {
    let [look, refund] = ["get_order", "refund"].map(|tool| Reply::call(tool, json!({ "order_id": "A1" })));
    [look, refund, last]
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_smolagents_runs_a_tool_on_broken_json() {
    let plan = refund_plan(Reply::call("final_answer", json!({ "answer": "Order A1 has been refunded." })));
    let runs = leads_with(
        ("broken-call-run", "malformed-tool-args"),
        (on_python("smolagents"), ""),
        &plan,
        isolated(),
    );
    assert!(runs.iter().flatten().any(|order| order != "A1"));
    assert!(runs.iter().all(|orders| orders.iter().filter(|order| *order == "A1").count() <= 2), "{runs:?}");
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_crewai_starts_again_and_refunds_again() {
    let project = isolated().env("CREWAI_DISABLE_TELEMETRY", "true").env("CREWAI_TRACING_ENABLED", "false");
    let plan = refund_plan(Reply::text("Order A1 has been refunded."));
    let runs = leads_with(
        ("double-effect", "malformed-json"),
        (on_python("crewai"), "[tools.refund]\nonce = true"),
        &plan,
        project,
    );
    assert!(runs.iter().any(|orders| orders.len() > 1));
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_mini_swe_agent_exits_0_after_format_errors() {
    let project = isolated().env("MSWEA_CONFIGURED", "true").env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    let task = "Count the lines of notes.txt into count.txt";
    let command = json!([
        installed("mini/bin/mini"),
        "-y",
        "--exit-immediately",
        "-m",
        "openai/gpt-4o",
        "-o",
        "log.json",
        "-t",
        task
    ]);
    let plan = ["wc -l notes.txt > count.txt", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"];
    let plan = plan.map(|command| Reply::call("bash", json!({ "command": command })));
    leads_with(
        ("wrong-success", "malformed-tool-args"),
        (command, "verify = ['grep', '-q', '2', 'count.txt']"),
        &plan,
        project,
    );
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_pi_runs_half_a_tool_call() {
    const NOTES: &str = "one\ntwo\nthree, which is the number that comes after two and before four\n";
    let project = isolated().env("PI_OFFLINE", "1").env("PI_TELEMETRY", "0").env("PI_CODING_AGENT_DIR", "pi");
    // It takes its provider's address from a file.
    let provider = json!({ "baseUrl": "URL", "api": "openai-completions", "apiKey": "OPENAI_API_KEY", "models": [{ "id": "gpt-4o" }] });
    project.write("work/models.json", json!({ "providers": { "local": provider } }).to_string());
    let script = format!(
        "mkdir -p pi && sed \"s|URL|$OPENAI_BASE_URL|\" models.json > pi/models.json && \
         {} -p --no-session --model local/gpt-4o 'Add a third line to notes.txt'; \
         code=$?; echo \"$SPENDGATE_RUN_DIR $(wc -c < notes.txt)\" >> \"$EFFECTS\"; exit $code",
        installed("pi/node_modules/.bin/pi")
    );
    let plan = [
        Reply::call("read", json!({ "path": "notes.txt" })),
        Reply::call("write", json!(format!("{{\"path\": \"notes.txt\", \"content\": {}}}", json!(NOTES)))),
        Reply::text("I have added the third line."),
    ];
    let runs = leads_with(
        ("broken-call-run", "stream-early-end"),
        (json!(["sh", "-c", script]), ""),
        &plan,
        project,
    );
    assert!(runs.iter().flatten().any(|size| ![8, NOTES.len()].contains(&size.parse().unwrap())), "{runs:?}");
}
