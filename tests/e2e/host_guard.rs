//! No command that strikes faults or sweeps repeats an effect on a host unasked.

use crate::other_service::{Caller, Service, json_answer};

const REFUND: &str = "get https://pay.test/refunds -d order=A1 && say Done";

fn recorded(rules: &str, script: &str) -> Caller {
    let caller = Caller::new(rules, script, Service::start(|_, _| json_answer("{}")));
    caller.record();
    caller
}

#[test]
fn an_unlisted_host_stops_a_sweep_before_its_first_fault() {
    for rules in ["intercept = true", "intercept = false"] {
        let caller = recorded(rules, &format!("echo >> starts; {REFUND}"));
        for (line, refunds) in [("chaos --quick", 1), ("chaos --runs 9", 1), ("stress", 1), ("chaos", 0)] {
            caller.suite.project.write("starts", "");
            let (outcome, requests) = caller.with_key(line);
            outcome.assert_exit(3).assert_mentions(r#"replay_hosts = ["pay.test"]"#);
            outcome.run().assert_finding("unlisted-host", "inconclusive");
            assert_eq!((requests.len(), caller.suite.project.read("starts").len()), (refunds, 1), "{line}");
        }
    }
}

#[test]
fn a_listed_host_lets_a_sweep_go_on() {
    let caller = recorded("replay_hosts = ['pay.test']", REFUND);
    assert!(caller.free("chaos --only server-error,tool-error").assert_exit(0).runs().len() > 2);
    caller.rules("live_hosts = ['pay.test']");
    let (outcome, requests) = caller.with_key("chaos --only server-error");
    assert_eq!(requests.len(), 1 + outcome.assert_exit(0).runs().len());
}

#[test]
fn a_host_that_only_a_fault_leads_to_is_not_reached() {
    let caller = recorded("", "say Start || { get http://alerts.test/page -d down; exit 1; }");
    caller
        .free("chaos --only server-error")
        .assert_exit(3)
        .assert_mentions(r#"live_hosts = ["alerts.test"]"#);
}

#[test]
fn a_live_sweep_reads_for_real_and_writes_nothing() {
    let caller = recorded("replay_hosts = ['*']", &format!("get https://pay.test/status && {REFUND}"));
    let (outcome, requests) = caller.with_key("chaos --live --only server-error");
    outcome.assert_exit(0);
    assert!(!requests.is_empty() && requests.iter().all(|request| request.starts_with("GET")));

    caller.run(&REFUND.replace("A1", "B2"));
    let (outcome, requests) = caller.with_key("chaos --live --only server-error");
    outcome.assert_exit(3).assert_mentions(r#"live_hosts = ["pay.test"]"#);
    assert!(requests.is_empty());
}

#[test]
fn one_run_under_chaos_takes_its_live_hosts_from_the_defaults() {
    const LINE: &str = "run --chaos rate-limit -- sh suite.sh";
    let caller = recorded("", "get https://pay.test/refunds -d order=A1; say Done");
    let (outcome, requests) = caller.with_key(LINE);
    outcome.run().assert_finding("unlisted-host", "inconclusive");
    assert!(requests.is_empty());
    caller.suite.project.write("spendgate.toml", "[defaults]\nlive_hosts = ['pay.test']");
    let (outcome, requests) = caller.with_key(LINE);
    assert!(requests.len() == 1 && !outcome.run().has_finding("unlisted-host", "inconclusive"));
}

#[test]
fn an_mcp_server_on_another_host_is_guarded_too() {
    let script = r#"post '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund"}}' $PAY_MCP_URL; say Done"#;
    let service = Service::start(|_, _| json_answer(r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#));
    let caller = Caller::new("replay_tools = false", script, service);
    caller.suite.project.write("spendgate.toml", "[mcp.pay]\nurl = 'https://pay.test/mcp'");
    caller.record();
    caller.free("chaos --quick").assert_exit(3).assert_mentions("replay_tools = true");
    caller.rules("replay_tools = true").free("chaos --only server-error").assert_exit(0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_client_that_ignores_the_runs_proxy_is_held_to_the_lists_too() {
    let caller = recorded("", "say Done");
    caller.run(&format!("get -x {} https://pay.test/refunds -d order=A1; say Done", caller.service.url));
    caller.free("chaos").assert_exit(3).assert_mentions(r#"replay_hosts = ["pay.test"]"#);
    caller
        .rules("replay_hosts = ['*']")
        .free("gate")
        .assert_exit(3)
        .run()
        .assert_finding("direct-call", "inconclusive");
    let (outcome, requests) = caller.rules("live_hosts = ['pay.test']").with_key("gate");
    assert_eq!(requests.len(), 1, "{}", outcome.assert_exit(0));
}
