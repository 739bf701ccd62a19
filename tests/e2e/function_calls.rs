//! What a run makes of a wrapped function's calls. A shell script plays the wrapper.

use serde_json::json;
use spendgate_tests::{Project, Provider, Reply};

use crate::support::{RECORDING, binary, project};

/// `tool NAME ARGUMENTS BODY` runs `BODY` unless the proxy answers for it, and notes that in the file `ran`.
const PRELUDE: &str = r#"
set -e
post() { curl -fsS -H 'content-type: application/json' -H "authorization: Bearer $OPENAI_API_KEY" -d "$2" "$1"; }
ask() { post "$OPENAI_BASE_URL/chat/completions" '{"model":"gpt-4o","messages":[{"role":"user","content":"'"$1"'"}]}'; }
tool() {
    told=$(post "$SPENDGATE_URL/spendgate/tool" '{"name":"'"$1"'","arguments":'"$2"'}')
    case $told in '{"call":'*)
        echo "$1" >> ran
        post "$SPENDGATE_URL/spendgate/tool-end" "${told%?}"',"returned":{"text":"'"$(eval "$3")"'"}}'
    esac
}
"#;

fn agent<'p>(project: &'p Project, script: &str, rules: &str) -> &'p Project {
    project.write("agent.sh", format!("{PRELUDE}{script}")).write("ran", "");
    project.write("budgets/refund.toml", format!("command = ['sh', 'agent.sh']\n{rules}"))
}

#[test]
fn what_the_program_adds_to_a_call_is_not_stored_and_may_differ_in_a_replay() {
    let provider = Provider::with().plan([Reply::call("refund", json!({ "order_id": "A1" }))]).start();
    let project = project().upstream(&provider);
    let script = |own: &str| {
        let deps = json!({ "hook": own });
        let [connect, refund] =
            [json!({ "deps": deps }), json!({ "order_id": "A1", "dsn": own, "deps": deps })];
        format!("tool connect '{connect}' 'echo up'; ask Refund; tool refund '{refund}' 'echo done'")
    };
    agent(&project, &script("of the laptop"), "replay_tools = true")
        .judge("baseline refresh --live")
        .assert_exit(0);
    assert!(
        project
            .files("../output")
            .values()
            .chain([&project.read(RECORDING)])
            .all(|text| !text.contains("laptop"))
    );
    agent(&project, &script("of CI"), "replay_tools = true").judge("gate").assert_exit(0);
    assert_eq!(project.read("ran"), "");
    project.edit("agent.sh", "A1", "B2").judge("gate").assert_exit(3);
}

#[test]
fn a_function_runs_beside_a_replayed_server() {
    let provider = Provider::start();
    let project = project().upstream(&provider);
    let list = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" });
    let script = |server: &str| {
        format!(
            "echo '{list}' | {} mcp --name=shop -- {server} server; tool orders '{{}}' 'echo A1'; ask Hello",
            binary()
        )
    };
    agent(&project, &script(env!("CARGO_BIN_EXE_test-shop")), "")
        .spendgate("baseline refresh --live")
        .assert_exit(0);
    for (rules, ran) in [("", "orders\n"), ("replay_tools = true", "")] {
        agent(&project, &script("gone"), rules).judge("gate").assert_exit(0);
        assert_eq!(project.read("ran"), ran);
    }
}

#[test]
fn the_model_calls_of_a_replayed_function_count_each_time_that_it_is_called() {
    const DIGEST: &str =
        "tool digest '{}' 'ask \"Digest page one\" >&2; ask \"And now a second text\" >&2; echo short';";
    let provider = Provider::with().plan([Reply::text("Done.")]).start();
    let project = project().upstream(&provider);
    let with = |times, end| {
        agent(&project, &format!("ask Plan; {} {end}", DIGEST.repeat(times)), "replay_tools = true")
    };
    with(1, "ask Conclude").spendgate("baseline refresh --live").assert_exit(0);
    let outcome = with(1, "ask Conclude").judge("gate");
    outcome
        .assert_exit(0)
        .assert_mentions("2 model calls that tools made")
        .run()
        .assert_billed(provider.bill());
    assert_eq!(project.read("ran"), "");
    assert_eq!(with(3, "ask Conclude").judge("gate").assert_exit(1).run().metric("requests"), 8);
    with(1, "").judge("gate").assert_exit(3).assert_mentions("1 recorded reply unused");
}

#[test]
fn a_token_may_stay_a_placeholder_only_between_replayed_tools() {
    const TOKEN: &str = "glpat-Dummy01QwErTyUiOpAsDfGh";
    let provider = Provider::with().plan([Reply::call("fetch", json!({ "with": TOKEN }))]).start();
    let project = project().upstream(&provider);
    let ask = format!(
        r#"tool login '{{}}' 'echo {TOKEN}'; got=$(ask Fetch); token=$(echo "$got" | grep -oE 'glpat-[[:alnum:]]+|\[redacted[^]]*]')"#
    );
    for (fetch, code) in
        [(r#"tool fetch '{"with":"'"$token"'"}' 'echo rows'"#, 0), (r#"echo "$token" >> ran"#, 3)]
    {
        let replayed = || agent(&project, &format!("{ask}; {fetch}"), "replay_tools = true");
        replayed().spendgate("baseline refresh --live");
        assert!(!project.read(RECORDING).contains("QwErTy"));
        replayed().judge("gate").assert_exit(code);
        assert_eq!(project.read("ran"), "");
    }
}
