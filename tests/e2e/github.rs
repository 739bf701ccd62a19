//! The GitHub workflows. Their shell steps run here as written, with a stand-in for `gh` and a local remote.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use spendgate_tests::{Agent, Api, Outcome, Project, Provider, Reply, items, text};

use crate::shell_suite::{Suite, tests};
use crate::support::{BASELINE, RECORDING, Recorded, binary, project, project_with, triple_prompt};

const ACTION: &str = "actions/spendgate/action.yml";
const GATE: &str = "workflows/spendgate-gate.yml";
const CHAOS: &str = "workflows/spendgate-chaos.yml";
const DRIFT: &str = "workflows/spendgate-drift.yml";
const FIND: &str = "Find what was accepted";
const REFRESH: &str = "workflows/spendgate-refresh.yml";

/// Answers from `listed.json`, and keeps the arguments and the body of any call that writes.
const GH: &str = r#"#!/bin/bash
cd "$RUNNER_TEMP/.." || exit
if [[ $2 == --paginate ]]; then exec jq -r "${@: -1}" listed.json; fi
echo "$*" > gh-call
file=${*: -1}
cp "${file#body=@}" gh-body
"#;

fn of_this_repository(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

/// A recorded project on `main`, with the workflows.
fn repository(agent: Agent) -> Recorded {
    let recorded = Recorded::new(agent);
    add_workflows(&recorded.project);
    recorded
}

fn add_workflows(project: &Project) {
    add_workflows_with(project, "");
}

fn add_workflows_with(project: &Project, flags: &str) {
    project.git("init --initial-branch main");
    project.spendgate(&format!("init --ci github {flags}")).assert_exit(0);
    project.commit().write("../bin/gh", GH);
    fs::set_permissions(project.path("../bin/gh"), Permissions::from_mode(0o755)).unwrap();
    symlink(binary(), project.path("../bin/spendgate")).unwrap();
}

/// Runs a step as GitHub does. `expressions` gives the value of each `${{ }}`, by a word in it.
fn step(project: &Project, file: &str, name: &str, expressions: &[(&str, &str)]) -> Outcome {
    let workflow: Value = serde_saphyr::from_str(&project.read(&format!(".github/{file}"))).unwrap();
    let jobs = workflow["jobs"].as_object().into_iter().flat_map(|jobs| jobs.values());
    let mut steps = jobs.chain([&workflow["runs"]]).flat_map(|job| items(&job["steps"]));
    let step = steps.find(|step| step["name"] == name).expect("the workflow has the step");
    let path = |name: &str| project.path(&format!("../{name}")).display().to_string();
    fs::create_dir_all(path("runner")).unwrap();
    let mut variables = BTreeMap::from([
        ("PATH", format!("{}:{}", path("bin"), std::env::var("PATH").unwrap())),
        ("RUNNER_TEMP", path("runner")),
        ("GITHUB_STEP_SUMMARY", path("summary")),
        ("GITHUB_OUTPUT", path("step-output")),
        ("GITHUB_REPOSITORY", "shop/agent".into()),
        ("GITHUB_SERVER_URL", "https://github.test".into()),
        ("GITHUB_REF_NAME", "main".into()),
    ]);
    variables
        .extend(["GITHUB_RUN_ID", "GITHUB_RUN_NUMBER", "GITHUB_RUN_ATTEMPT"].map(|name| (name, "1".into())));
    for (name, written) in step["env"].as_object().into_iter().flatten() {
        let given = expressions.iter().find(|(word, _)| word == name || text(written).contains(word));
        let plain = if text(written).starts_with("${{") { "" } else { text(written) };
        variables.insert(name, given.map_or(plain, |(_, value)| value).into());
    }
    assert!(!text(&step["run"]).contains("${{"), "an expression in a script would run as code");
    let folder = step["working-directory"].as_str().unwrap_or(".");
    let mut words = vec!["env".into(), "-C".into(), folder.to_owned()];
    words.extend(variables.iter().map(|(name, value)| format!("{name}={value}")));
    words.extend(["bash", "-e", "-c", text(&step["run"])].map(str::to_owned));
    project.execute(&words)
}

/// Leaves the checkout as GitHub makes it: a merge of `change` into `main`.
fn pull_request(recorded: &Recorded, change: impl FnOnce(&Project)) {
    let project = &recorded.project;
    project.git("switch --create change");
    change(project);
    project.commit();
    project.git("switch --detach main");
    project.git("merge --no-ff --no-edit change");
}

fn grow_prompt(project: &Project) {
    let mut agent = Agent::new(Api::Chat);
    triple_prompt(&mut agent);
    project.agent(&agent);
}

#[test]
fn init_writes_the_workflows_that_this_repository_uses_and_overwrites_nothing() {
    let project = project();
    project.spendgate("init refund --ci GitHub -- AGENT").assert_exit(0).assert_mentions("set SOURCE");
    assert!(project.read("budgets/refund.toml").starts_with("command = "));
    for file in [GATE, CHAOS, REFRESH] {
        let written = project.read(&format!(".github/{file}"));
        assert_eq!(written, of_this_repository(&format!(".github/{file}")));
    }
    assert!(!project.path(&format!(".github/{DRIFT}")).exists());
    step(&project, ACTION, "Install spendgate", &[]).assert_exit(2).assert_mentions("Set SOURCE");
    project
        .write(&format!(".github/{GATE}"), "mine")
        .spendgate("init --ci github")
        .assert_exit(0)
        .assert_mentions("Kept");
    assert_eq!(project.read(&format!(".github/{GATE}")), "mine");
    for line in [
        "init",
        "init refund",
        "init --ci gitlab",
        "init other --live -- agent",
        "init --ci github -- agent",
        "init --ci github --install-from ${{a}}",
    ] {
        project.spendgate(line).assert_exit(2);
    }
}

#[test]
fn a_project_below_the_root_of_its_repository_is_where_the_steps_run() {
    let project = project();
    project
        .write("../.git/HEAD", "")
        .write("../dist/a:\"b.whl", "")
        .spendgate("init --ci github --install-from dist/a:\"b.whl")
        .assert_exit(0);
    let read = |file| serde_saphyr::from_str::<Value>(&project.read(&format!("../.github/{file}"))).unwrap();
    assert_eq!(read(GATE)["jobs"]["gate"]["steps"][3]["working-directory"], "project");
    assert_eq!(read(ACTION)["runs"]["steps"][1]["env"]["SOURCE"], "dist/a:\"b.whl");
}

#[test]
fn a_wheel_must_exist_and_is_named_from_the_top_of_the_repository() {
    let project = project();
    project.write("../.git/HEAD", "").write("dist/here.whl", "");
    let refused = project.spendgate("init refund --ci github --install-from dist/gone.whl -- AGENT");
    refused.assert_exit(2).assert_mentions("dist/gone.whl");
    assert!(!project.path("budgets").exists() && !project.path("../.github").exists());

    let absolute = project.path("dist/here.whl").display().to_string();
    for (given, source) in [
        ("dist/here.whl", "project/dist/here.whl"),
        (&absolute, "project/dist/here.whl"),
        ("https://files.test/a.whl", "https://files.test/a.whl"),
    ] {
        project.spendgate(&format!("init --ci github --install-from {given}")).assert_exit(0);
        assert!(project.read(&format!("../.github/{ACTION}")).contains(&format!("SOURCE: \"{source}\"")));
        fs::remove_dir_all(project.path("../.github")).unwrap();
    }
}

#[test]
fn a_pull_request_cannot_accept_its_own_increase_and_the_label_can() {
    let recorded = repository(Agent::new(Api::Chat));
    pull_request(&recorded, |project| {
        grow_prompt(project);
        project.spendgate("baseline refresh").assert_exit(0);
    });
    let project = &recorded.project;
    step(project, GATE, "Gate", &[("base_ref", "main")]).assert_exit(1);
    let report = project.read("../runner/spendgate/cost.md");
    assert!(report.contains("system prompt") && report.contains("label cost-accepted"), "{report}");
    assert_eq!(project.read("../summary"), report);
    // A merge queue has no base.
    step(project, GATE, "Gate", &[]).assert_exit(0);
    step(project, GATE, FIND, &[("JUST_LABELLED", project.git("rev-parse change").trim())]).assert_exit(0);
    step(project, GATE, "Gate", &[("base_ref", "main")]).assert_exit(0);
}

#[test]
#[ignore = "needs jq"]
fn the_label_covers_later_pushes_only_while_they_cost_no_more() {
    let mut tests = tests(3);
    let suite = Suite::recorded(&tests);
    let project = &suite.project;
    add_workflows(project);
    let mut grow = |index: usize| {
        tests[index].system = tests[index].system.repeat(2);
        suite.set(&tests).free("baseline refresh").assert_exit(0);
        project.commit().git("rev-parse HEAD").trim().to_owned()
    };
    let gate = |runs: &[(&str, &str)]| {
        let runs = runs.iter().map(|(title, commit)| json!({ "display_title": title, "head_sha": commit }));
        project.write("../listed.json", json!({ "workflow_runs": Value::from_iter(runs) }).to_string());
        project.git("update-ref -d refs/accepted-cost");
        project.git("switch --detach main");
        project.git("merge --no-ff --no-edit change");
        step(project, GATE, FIND, &[("NUMBER", "7")]).assert_exit(0);
        let outcome = step(project, GATE, "Gate", &[("base_ref", "main")]);
        project.git("switch change");
        outcome
    };
    project.git("switch --create change");
    let first = grow(0);
    gate(&[("Cost gate for 7", &first), ("Cost accepted in 77", &first)]).assert_exit(1);

    project.write("README", "no change in cost").commit();
    project.git("switch main");
    project.edit("suite.sh", "size2 today?", &format!("size2 today?{}", " Please say.".repeat(20)));
    suite.free("baseline refresh").assert_exit(0);
    project.commit();
    gate(&[("Cost accepted in 7", &first)]).assert_exit(0);

    let second = grow(0);
    gate(&[("Cost gate for 7", &second), ("Cost accepted in 7", &first)]).assert_exit(1);
    assert!(project.read("../runner/spendgate/cost.md").contains("add it again"));
    gate(&[("Cost accepted in 7", &second), ("Cost accepted in 7", &first)]).assert_exit(0);
}

#[test]
fn a_branchs_new_case_is_recorded_on_request_with_the_key_that_its_scenario_names() {
    let suite = Suite::recorded(&tests(2));
    let project = &suite.rules("keys = ['HOUSE_KEY']").project;
    add_workflows(project);
    suite.set(&tests(3)).project.edit("suite.sh", "$OPENAI_API_KEY", "$HOUSE_KEY").commit();
    let inputs =
        [("LIVE", "true"), ("ONLY_STALE", "true"), ("MAX_COST", "1"), ("secrets.HOUSE_KEY", "house-secret")];
    step(project, REFRESH, "Refresh", &inputs).assert_exit(0);
    assert_eq!(suite.provider.log()[0].request.headers.get("authorization"), Some("Bearer house-secret"));
    assert_eq!(suite.provider.bill().requests, 1);
    assert_eq!(project.read("../runner/spendgate/refresh.patch").matches("diff --git").count(), 2);
    assert!(!project.read(&format!(".github/{GATE}")).contains("secrets."));

    fs::remove_dir_all(project.path(".github")).unwrap();
    suite
        .rules("keys = ['A }} B']")
        .project
        .spendgate("init --ci github")
        .assert_exit(2)
        .assert_mentions("A }} B");
}

#[test]
#[ignore = "needs jq"]
fn the_comment_is_made_once_and_then_updated() {
    let recorded = repository(Agent::new(Api::Chat));
    pull_request(&recorded, |project| _ = project.write("README", "no change in cost"));
    let project = &recorded.project;
    step(project, GATE, "Gate", &[("base_ref", "main")]).assert_exit(0);
    let comment = |comments: &[Value]| {
        project.write("../listed.json", json!(comments).to_string());
        step(project, GATE, "Comment", &[("pull_request.number", "7")]).assert_exit(0);
        (project.read("../gh-call"), project.read("../gh-body"))
    };
    let by = |id: u64, login: &str, body: &str| json!({ "id": id, "user": { "login": login }, "body": body });
    let report = project.read("../runner/spendgate/cost.md");
    let mut comments = vec![by(1, "someone", &report), by(2, "github-actions[bot]", "Coverage: 90%")];
    let (call, body) = comment(&comments);
    assert!(call.contains("POST repos/shop/agent/issues/7/comments") && body == report, "{call}");

    comments.push(by(3, "github-actions[bot]", &body));
    fs::remove_dir_all(project.path("../runner")).unwrap();
    let (call, body) = comment(&comments);
    assert!(call.contains("PATCH repos/shop/agent/issues/comments/3 "), "{call}");
    assert!(body.starts_with("<!-- spendgate -->") && body.contains("no report"), "{body}");
}

#[test]
#[ignore = "makes a whole sweep"]
fn shards_keep_their_reproducers_and_the_merge_gives_the_verdict() {
    let recorded = repository(Agent { swallow_errors: true, stop_after: Some(1), ..Agent::new(Api::Chat) });
    let project = &recorded.project;
    project.scenario("refund", "parallel = true");
    for shard in ["1", "2"] {
        let given = [("matrix.shard", shard), ("job-total", "2"), ("RUNS", "2")];
        step(project, CHAOS, "Run a shard", &given).assert_exit(0);
    }
    step(project, CHAOS, "Merge the shards", &[]).assert_exit(1);
    assert!(project.read("../summary").contains("chaos-profiles/found/"));
    let kept = project.files("../runner/spendgate/found-1");
    let reproducer = kept.keys().next().expect("the artifact holds a reproducer");
    project.spendgate(&format!("chaos --profile {}", reproducer.display())).assert_exit(1);

    project.write("budgets/refund.toml", "comand = 1");
    step(project, CHAOS, "Run a shard", &[("matrix.shard", "3"), ("job-total", "3")]).assert_exit(1);
}

#[test]
fn a_refresh_opens_a_pull_request_only_when_a_baseline_changed() {
    let recorded = repository(Agent::new(Api::Chat));
    let project = &recorded.project;
    project.git("init --bare ../remote");
    project.git("remote add origin ../remote");
    let refresh = || {
        step(project, REFRESH, "Refresh", &[("inputs.live", "false")]).assert_exit(0);
        project.git("reset --hard");
        step(project, REFRESH, "Open a pull request", &[]).assert_exit(0);
    };
    refresh();
    assert!(!project.path("../gh-call").exists());

    grow_prompt(project);
    project.commit();
    refresh();
    assert!(project.read("../gh-call").starts_with("pr create --base main --head spendgate/refresh-1-1"));
    assert!(project.read("../gh-body").contains("system prompt"));
    assert!(project.git("-C ../remote show --name-only --format= spendgate/refresh-1-1").contains(BASELINE));
    recorded.judge("gate").assert_exit(0);

    let live = [("inputs.live", "true"), ("max-cost", "0.000001"), ("OPENAI_API_KEY", "dummy")];
    step(project, REFRESH, "Refresh", &live).assert_exit(1).assert_mentions("breaker-open");
}

#[test]
fn a_failed_refresh_still_proposes_what_another_scenario_paid_for() {
    // The first stops spendgate with a verdict, and the second with an error and no report.
    for (command, code) in [("['false']", 4), ("['true']\nworkspace = 'absent'", 2)] {
        let provider = Provider::with().plan(Reply::lookups(1)).start();
        let project = &project_with(&provider, &Agent::new(Api::Chat));
        project.scenario("refund", "");
        add_workflows(project);
        project.git("init --bare ../remote");
        project.git("remote add origin ../remote");
        project.write("budgets/second.toml", format!("command = {command}")).commit();

        let live = [("inputs.live", "true"), ("max-cost", "1"), ("OPENAI_API_KEY", "dummy")];
        step(project, REFRESH, "Refresh", &live).assert_exit(code);
        project.git("reset --hard");
        step(project, REFRESH, "Open a pull request", &[]).assert_exit(0);
        assert!(
            project.git("-C ../remote show --name-only --format= spendgate/refresh-1-1").contains(RECORDING)
        );
        assert!(project.read("../gh-body").contains("The refresh failed"));
        project.judge("gate refund").assert_exit(0);
    }

    // GitHub skips whatever follows a failure, unless its condition has a status function.
    let workflow: Value =
        serde_saphyr::from_str(&of_this_repository(&format!("ci/github/{REFRESH}"))).unwrap();
    let jobs = &workflow["jobs"];
    for after_refresh in [items(&jobs["refresh"]["steps"]).last().unwrap(), &jobs["propose"]] {
        assert!(text(&after_refresh["if"]).starts_with("${{ !cancelled()"), "{after_refresh}");
    }
}

#[test]
fn only_the_live_job_gets_keys_and_only_for_a_branch_of_the_repository() {
    let project = project();
    project.scenario("refund", "keys = ['HOUSE_KEY']").spendgate("init --ci github").assert_exit(0);
    project.spendgate("init --ci github --live").assert_exit(0).assert_mentions("It has no live job");
    fs::remove_file(project.path(&format!(".github/{GATE}"))).unwrap();
    project.spendgate("init --ci github --live").assert_exit(0).assert_mentions("MAX_COST");
    assert!(!project.spendgate("init --ci github --live").stdout.contains("no live job"));

    let read = |file| serde_saphyr::from_str::<Value>(&project.read(&format!(".github/{file}"))).unwrap();
    let gate = read(GATE);
    let jobs = &gate["jobs"];
    for (name, job) in jobs.as_object().unwrap() {
        assert_eq!(job.to_string().contains("secrets."), name == "live", "{name}");
    }
    let condition = text(&jobs["live"]["if"]);
    assert!(condition.contains("&& github.event.pull_request.head.repo.full_name == github.repository"));
    assert!(!condition.contains("||") && gate["on"].get("pull_request_target").is_none());
    assert_eq!(jobs["comment"]["needs"], json!(["gate", "live"]));
    for job in [&jobs["live"], &read(DRIFT)["jobs"]["drift"]] {
        assert!(job.to_string().contains("secrets.HOUSE_KEY") && !job.to_string().contains(r#":"write""#));
    }
}

#[test]
fn the_required_check_passes_only_if_the_job_that_decides_has() {
    let project = project();
    add_workflows_with(&project, "--live");
    for (replay, scenarios, live, code) in [
        ("success", "", "skipped", 0),
        ("success", "suite", "success", 0),
        ("success", "suite", "failure", 1),
        ("success", "suite", "cancelled", 1),
        ("success", "suite", "skipped", 1),
        ("failure", "", "skipped", 1),
        ("cancelled", "", "skipped", 1),
    ] {
        let results = [("gate.result", replay), ("SCENARIOS", scenarios), ("live.result", live)];
        step(&project, GATE, "Give the verdict", &results).assert_exit(code);
    }
}

/// A recorded suite on `main` with the live workflows. Its model writes at length unless it is told to answer
/// briefly, and always once the flag is set.
fn live_repository() -> (Suite, Arc<AtomicBool>) {
    let has_drifted = Arc::new(AtomicBool::new(false));
    let flag = has_drifted.clone();
    let provider = Provider::with().model(move |conversation| {
        let is_brief = conversation.was_told("briefly") && !flag.load(Ordering::Relaxed);
        Reply::text("It is still sold. ".repeat(if is_brief { 5 } else { 200 }))
    });
    let provider = provider.start();
    let suite = Suite { project: project().upstream(&provider), provider };
    suite.set(&tests(4)).rules("").project.spendgate("baseline refresh --live").assert_exit(0);
    suite.provider.take_bill();
    add_workflows_with(&suite.project, "--live");
    (suite, has_drifted)
}

/// Opens a pull request that replaces some text in every test.
fn propose(project: &Project, old: &str, new: &str) {
    project.git("switch --force-create change main");
    project.write("suite.sh", project.read("suite.sh").replace(old, new)).commit();
    project.git("switch --detach main");
    project.git("merge --no-ff --no-edit change");
}

/// The scenarios that the replay hands to the live job, or `None` if it fails by itself.
fn asked_for(project: &Project, is_own_branch: &str) -> Option<String> {
    project.write("../step-output", "");
    let asked = step(project, GATE, "Ask for live runs", &[("IS_OWN_BRANCH", is_own_branch)]);
    let output = project.read("../step-output");
    asked.assert_exit(output.is_empty().into());
    output.trim().strip_prefix("scenarios=").map(str::to_owned)
}

/// Runs the live job's step on a runner of its own.
fn sample(project: &Project, more: &[(&str, &str)]) -> Outcome {
    _ = fs::remove_dir_all(project.path("../runner"));
    let usual = [("base_ref", "main"), ("SCENARIOS", "suite"), ("OPENAI_API_KEY", "dummy")];
    step(project, GATE, "Sample what changed", &[more, &usual].concat())
}

#[test]
#[ignore = "needs jq"]
fn live_runs_decide_a_changed_prompt() {
    let (Suite { project, provider }, _) = &live_repository();
    let longer = format!("garden shop{}", ", which has a long and proud past".repeat(10));
    for (old, new, replayed, sampled) in [
        ("garden shop", "flower shop", 3, 0),
        ("briefly", "at ease", 3, 1),
        ("garden shop", &longer, 1, 1),
        (r#""model":"#, r#""router":"eu","model":"#, 3, 0),
    ] {
        propose(project, old, new);
        step(project, GATE, "Gate", &[("base_ref", "main")]).assert_exit(replayed);
        assert_eq!(provider.take_bill().requests, 0);
        assert_eq!(asked_for(project, "false"), None);
        assert_eq!(asked_for(project, "true").as_deref(), Some("suite"));

        sample(project, &[]).assert_exit(sampled);
        assert!(provider.take_bill().requests >= 4);
        let comment = project.read("../runner/spendgate/cost.md");
        assert!(comment.starts_with("<!-- spendgate -->") && project.read("../summary").ends_with(&comment));
        assert_eq!(comment.contains("Before you merge"), sampled == 0, "{comment}");
        if sampled == 0 {
            project.spendgate("baseline refresh suite --live --only-stale").assert_exit(0);
            step(project, GATE, "Gate", &[("base_ref", "main")]).assert_exit(0);
            project.git("reset --hard");
            provider.take_bill();
        }
    }
}

#[test]
#[ignore = "needs jq"]
fn the_live_job_holds_a_later_push_to_what_the_label_accepted() {
    let (Suite { project, .. }, _) = &live_repository();
    project.git("switch --create change");
    project.write("suite.sh", project.read("suite.sh").replace("briefly", "at ease"));
    project.spendgate("baseline refresh --live").assert_exit(0);
    let labelled = project.commit().git("rev-parse HEAD");
    project.write("suite.sh", project.read("suite.sh").replace("garden shop", "flower shop")).commit();
    project.git("switch --detach main");
    project.git("merge --no-ff --no-edit change");
    sample(project, &[]).assert_exit(1);

    step(project, GATE, FIND, &[("JUST_LABELLED", labelled.trim())]).assert_exit(0);
    sample(project, &[]).assert_exit(0);
}

#[test]
#[ignore = "needs jq"]
fn the_live_job_does_not_pass_without_a_key_or_past_its_cap() {
    let (Suite { project, provider }, _) = &live_repository();
    propose(project, "garden shop", "flower shop");
    sample(project, &[("OPENAI_API_KEY", "")]).assert_exit(3).assert_mentions("OPENAI_API_KEY");
    sample(project, &[("MAX_COST", "0.000001")]).assert_exit(3);
    assert_eq!(provider.bill().requests, 0);
}

#[test]
#[ignore = "needs jq"]
fn nothing_is_asked_for_where_live_runs_could_not_settle_the_gate() {
    let (Suite { project, .. }, _) = &live_repository();
    propose(project, "garden shop", "flower shop");
    project.write("budgets/second.toml", "command = ['true']");
    step(project, GATE, "Gate", &[("base_ref", "main")]).assert_exit(3).assert_mentions("changed-prompt");
    assert_eq!(asked_for(project, "true"), None);

    fs::remove_file(project.path("budgets/second.toml")).unwrap();
    project.write("budgets/suite.toml", "command = ['sh', 'suite.sh']\n[checks]\nchanged-prompt = 'warn'");
    project.write("suite.sh", project.read("suite.sh").replace("flower shop", &"shop ".repeat(50)));
    step(project, GATE, "Gate", &[]).assert_exit(1);
    assert_eq!(asked_for(project, "true"), None);
}

#[test]
fn the_nightly_run_reports_a_model_that_has_drifted() {
    let (Suite { project, provider }, has_drifted) = &live_repository();
    let night = || step(project, DRIFT, "Sample the model", &[("OPENAI_API_KEY", "dummy")]);
    night().assert_exit(0);
    assert!(provider.take_bill().requests >= 4 && !project.read("../summary").contains("drift"));

    has_drifted.store(true, Ordering::Relaxed);
    night().assert_exit(1);
    let summary = project.read("../summary");
    assert!(summary.contains("so the model has drifted") && summary.contains("only-stale off"), "{summary}");
    assert!(project.path("../runner/spendgate/drift.html").exists());
    assert_eq!(project.git("status --porcelain"), "");

    let inputs = [("inputs.live", "true"), ("max-cost", "1"), ("OPENAI_API_KEY", "dummy")];
    step(project, REFRESH, "Refresh", &inputs).assert_exit(0);
    night().assert_exit(0);
}
