//! `@spendgate.tool` and `wrapTool`, from the installed wheel and npm package.

use std::os::unix::fs::symlink;

use serde_json::json;
use spendgate_tests::{Agent, Project, Provider, Reply, Runtime};

use crate::support::{Recorded, project};

const RAN: [&str; 3] = ["refund", "get_order", "get_order"];
const GOT: [&str; 3] = [r#"{"refunded":"A1"}"#, r#"{"order_id":"A1","cents":4200}"#, "own: no such order"];

/// What ran, and what its caller got, since this was last asked.
fn seen(project: &Project) -> [Vec<String>; 2] {
    ["ran", "got"].map(|file| {
        let lines = project.read(file).lines().map(String::from).collect();
        project.write(file, "");
        lines
    })
}

fn holds(project: Project, command: [&str; 2]) {
    let provider = Provider::with().plan([Reply::text("Done.")]).start();
    let project = project.upstream(&provider);
    let scenario = |rest| project.write("budgets/task.toml", format!("command = {}\n{rest}", json!(command)));
    project.execute(&command).assert_exit(0);
    assert_eq!(seen(&project), [RAN, GOT], "outside a run");

    scenario("");
    // A live refresh ends with a replay.
    for (line, runs) in [("baseline refresh --live", 2), ("gate", 1)] {
        assert_eq!(project.judge(line).assert_exit(0).run().metric("tool_calls"), 3);
        assert_eq!(seen(&project), [RAN.repeat(runs), GOT.repeat(runs)], "{line}");
    }
    scenario("replay_tools = true");
    project.judge("gate").assert_exit(0);
    assert_eq!(seen(&project), [&[][..], &GOT], "replayed");

    scenario("");
    for (fault, runs, got) in [
        ("'tool-error'", false, "error"),
        ("'tool-rate-limit'\nretry_after = '2s'", false, "wait 2"),
        ("'tool-timeout'\nduration = '1ms'", true, "timeout"),
        ("'tool-timeout'\nduration = '1ms'\nvariant = 'before-effect'", false, "timeout"),
        ("'tool-crash'", true, "crash"),
        ("'tool-malformed-json'", true, "bad JSON"),
        ("'tool-empty'", true, "null"),
        ("'tool-wrong-shape'\nvariant = 'null'", true, ":null"),
        ("'tool-oversized'", true, "\""),
    ] {
        let rules = [1, 2].map(|call| format!("[[fault]]\ncall = {call}\nkind = {fault}\n"));
        project.write("fault.toml", rules.concat()).judge("chaos --profile fault.toml").assert_exit(0);
        let [ran, outcomes] = seen(&project);
        assert_eq!(ran, RAN[if runs { 0 } else { 2 }..], "{fault}");
        let is_struck = |call: usize| outcomes[call].contains(got) && outcomes[call] != GOT[call];
        assert!(is_struck(0) && is_struck(1) && outcomes[2] == GOT[2], "{fault}: {outcomes:?}");
    }
}

#[test]
#[ignore = "needs the wheel"]
fn a_python_function_is_metered_replayed_and_faulted() {
    let project = project();
    project.write("agent.py", include_str!("../agents/function_tools.py"));
    holds(project, [&Runtime::python(), "agent.py"]);
}

#[test]
#[ignore = "needs the npm package"]
fn a_javascript_function_is_metered_replayed_and_faulted() {
    let project = project();
    project.write("agent.mjs", include_str!("../agents/function_tools.mjs"));
    symlink(Runtime::node_modules(), project.path("node_modules")).unwrap();
    holds(project, ["node", "agent.mjs"]);
}

#[test]
#[ignore = "needs the npm package"]
fn a_javascript_call_is_known_by_all_its_arguments_but_a_frameworks_context() {
    let provider = Provider::with().plan([Reply::text("Done.")]).start();
    let project = project().upstream(&provider);
    symlink(Runtime::node_modules(), project.path("node_modules")).unwrap();
    project.write("budgets/task.toml", "command = ['node', 'agent.mjs']\n[tools.notify]\nonce = true");
    for (calls, code) in [("['ann', 'bob']", 0), ("[{ callId: 1 }, { callId: 2 }]", 1)] {
        let more =
            format!("for (const it of {calls}) wrapTool('notify', () => 'sent')({{ text: 'Hi' }}, it);");
        project.write("agent.mjs", include_str!("../agents/function_tools.mjs").to_owned() + &more);
        project.judge("baseline refresh --live").assert_exit(code);
    }
}

#[test]
#[ignore = "needs the wheel and the npm package"]
fn a_replayed_result_has_its_types() {
    let provider = Provider::with().plan([Reply::text("Done.")]).start();
    for (program, file, source) in [
        (Runtime::python(), "agent.py", include_str!("../agents/function_types.py")),
        ("node".into(), "agent.mjs", include_str!("../agents/function_types.mjs")),
    ] {
        let project = project().upstream(&provider);
        symlink(Runtime::node_modules(), project.path("node_modules")).unwrap();
        project.write(
            "budgets/task.toml",
            format!("command = {}\nreplay_tools = true", json!([&program, file])),
        );
        project.write(file, source).spendgate("baseline refresh --live").assert_exit(0);
        project.spendgate("gate").assert_exit(0).assert_mentions("no tool ran");
    }
}

#[test]
fn a_tool_fault_with_nothing_to_strike_says_how_to_attach_a_tool() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.write("fault.toml", "[[fault]]\nkind = 'tool-timeout'");
    for line in ["chaos --profile fault.toml", "chaos --only tool-*"] {
        recorded.judge(line).assert_exit(3).assert_mentions("@spendgate.tool").assert_mentions("wrapTool");
    }
}
