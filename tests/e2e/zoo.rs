//! With no rules in the scenario, a sweep catches each bug under the right check.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::json;
use spendgate::{Check, Fault, FaultKind, Report, Scenario, Session, Severity, Verdict};
use spendgate_tests::zoo::ZooAgent;
use spendgate_tests::{Project, Provider, Reply, Runtime};
use tower::{Layer, ServiceExt, service_fn};

use crate::in_process::{chat, no_provider, scripted};
use crate::support::project;

const ZOO: [(&str, &str); 15] = [
    ("retries-without-end", "retry-storm"),
    ("stacked-retries", "retry-storm"),
    ("retries-empty-replies-without-end", "retry-storm"),
    ("repairs-for-ever", "retry-storm"),
    ("ignores-retry-after", "retry-after-ignored"),
    ("never-waits", "no-backoff"),
    ("waits-a-fixed-time", "no-backoff"),
    ("retries-auth-errors", "hopeless-retry"),
    ("resends-overflows", "hopeless-retry"),
    ("quotes-the-request-on-retry", "retry-growth"),
    ("trusts-unfinished-streams", "broken-reply-accepted"),
    ("trusts-truncated-replies", "broken-reply-accepted"),
    ("trusts-empty-replies", "broken-reply-accepted"),
    ("swallows-errors", "wrong-success"),
    ("no-turn-limit", "amplification"),
];

/// A project whose recorded scenario, `refund`, is the zoo's agent with this bug.
pub(crate) fn exhibit(bug: &str, more: &str) -> Project {
    let plan = [Reply::call("refund", json!({ "order_id": "A1" })), Reply::text("I have refunded order A1.")];
    let provider = Provider::with().plan(plan).start();
    let project = project().upstream(&provider);
    let [command, verify] = [bug, "verify"].map(|role| json!([env!("CARGO_BIN_EXE_zoo-agent"), role]));
    project.write("budgets/refund.toml", format!("command = {command}\nverify = {verify}\n{more}"));
    project.spendgate("baseline refresh --live").assert_exit(0);
    project
}

async fn sweep(scenario: &Scenario, bug: &str) -> Report {
    let agent = async |session: Session| {
        let model = session.model_layer().layer(service_fn(no_provider));
        let post = async |body: String| {
            let (head, body) = model.clone().oneshot(chat(body)).await.ok()?.into_parts();
            let wait = head.headers.get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
            let body = body.collect().await.ok()?.to_bytes();
            Some((head.status.as_u16(), wait, String::from_utf8_lossy(&body).into_owned()))
        };
        ZooAgent { bug, post, refund: || () }.run().await
    };
    scenario.sweep(agent).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_sweep_catches_each_bug_and_passes_the_careful_twin() {
    // With no fault, every bug sends the same requests.
    let project = exhibit("none", "");
    let scenario = Scenario::load_from(project.path(""), "refund").unwrap();
    for (bug, check) in ZOO {
        let report = sweep(&scenario, bug).await;
        let failed = report.findings().filter(|it| it.severity == Severity::Fail);
        let failed: BTreeSet<String> = failed.map(|it| it.check.to_string()).collect();
        assert!(
            report.verdict == Verdict::Fail && failed.contains(check),
            "{bug} failed {failed:?}\n{report}"
        );
    }
    // In process, a timeout may lie inside the wrapped client, so this only warns.
    let has_hung = |report: &Report| report.findings().any(|it| it.check == Check::Hung);
    assert!(has_hung(&sweep(&scenario, "has-no-timeout").await));

    let careful = sweep(&scenario, "none").await;
    careful.assert_pass();
    assert!(!has_hung(&careful), "{careful}");
    assert!(careful.to_string().contains("Tools were not tested"));
}

#[tokio::test(start_paused = true)]
async fn waits_that_one_run_shows_wrongly_change_no_verdict() {
    let (_folder, scenario) = scripted(0);
    // The milliseconds between attempts in the first run under faults, which met a busy machine, and in the others.
    for (first, usual, verdict) in [([310, 300], [150, 300], Verdict::Pass), ([0, 90], [0, 0], Verdict::Fail)]
    {
        let mut runs = [usual, first].into_iter().chain(std::iter::repeat(usual));
        let next_run = Mutex::new(|| runs.next().unwrap());
        let agent = async |session: Session| {
            let model = session.model_layer().layer(service_fn(no_provider));
            let [one, two] = next_run.lock().unwrap()();
            for wait in [0, one, two] {
                tokio::time::sleep(Duration::from_millis(wait)).await;
                let question =
                    json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": "Hello." }] });
                let response = model.clone().oneshot(chat(question)).await.unwrap();
                let is_good = response.status().is_success();
                response.into_body().collect().await.unwrap();
                if is_good {
                    return Ok(());
                }
            }
            Err("the model is down")
        };
        scenario.refresh(&agent).await.unwrap().assert_pass();
        let report = scenario.inject(Fault::new(FaultKind::Overloaded).always(), agent).await.unwrap();
        let lacks_backoff = report.findings().any(|finding| finding.check == Check::NoBackoff);
        assert_eq!((report.verdict, lacks_backoff), (verdict, verdict == Verdict::Fail), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_may_begin_with_the_same_wait_as_the_first_model() {
    let (_folder, scenario) = scripted(0);
    let agent = async |session: Session| {
        let model = session.model_layer().layer(service_fn(no_provider));
        for (name, wait) in [("gpt-4o", 0), ("gpt-4o", 500), ("gpt-4o-mini", 0), ("gpt-4o-mini", 500)] {
            tokio::time::sleep(Duration::from_millis(wait)).await;
            let question = json!({ "model": name, "messages": [{ "role": "user", "content": "Hello." }] });
            let (head, body) = model.clone().oneshot(chat(question)).await.unwrap().into_parts();
            body.collect().await.unwrap();
            if head.status.is_success() {
                return Ok(());
            }
        }
        Err("both models are down")
    };
    scenario.refresh(&agent).await.unwrap().assert_pass();
    scenario.inject(Fault::new(FaultKind::Overloaded).always(), agent).await.unwrap().assert_pass();
}

#[test]
fn a_command_that_sits_an_endless_silence_out_has_hung() {
    let project = exhibit("has-no-timeout", "timeout = '5s'");
    project.write("silence.toml", "[[fault]]\nkind = 'timeout'\ncall = 1\nendless = true");
    project.judge("chaos --profile silence.toml").assert_exit(1).assert_mentions("was met with silence");
}

#[test]
#[ignore = "needs Node"]
fn a_careful_agent_on_an_official_sdk_passes_the_sweep_and_200_random_runs() {
    let provider = Provider::start();
    let project = project().runtime(Runtime::Node).upstream(&provider);
    let command = json!(["node", concat!(env!("CARGO_MANIFEST_DIR"), "/agents/careful.cjs")]);
    let verify = json!(["sh", "-c", "test -e \"$SPENDGATE_RUN_DIR/refunded\""]);
    project.write("budgets/refund.toml", format!("command = {command}\nverify = {verify}\nparallel = true"));
    project.spendgate("baseline refresh --live").assert_exit(0);

    assert!(project.judge("chaos --sweep --jobs 8").assert_exit(0).runs().len() > 100);
    assert_eq!(project.judge("chaos --runs 200 --seed 7 --jobs 8").assert_exit(0).runs().len(), 200);
}
