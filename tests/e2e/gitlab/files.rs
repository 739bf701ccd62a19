//! What `init --ci gitlab` writes.

use serde_json::Value;
use spendgate_tests::text;

use super::runner::job;
use crate::support::project;

#[test]
fn a_pipeline_that_the_project_has_is_kept() {
    let project = project();
    project.spendgate("init --ci gitlab --live").assert_exit(2).assert_mentions("only for GitHub");
    project.spendgate("init --ci GitLab").assert_exit(0).assert_mentions("set SPENDGATE_SOURCE");
    project.spendgate("init --ci gitlab").assert_exit(0).assert_mentions("Kept .gitlab-ci.yml");
    assert!(!project.path(".gitlab").exists());

    let own = "\u{feff}stages: [check]\r\n";
    project
        .write(".gitlab-ci.yml", own)
        .spendgate("init --ci gitlab")
        .assert_mentions("local: .gitlab/spendgate.yml");
    assert_eq!(project.read(".gitlab-ci.yml"), own);
    let file: Value = serde_saphyr::from_str(&project.read(".gitlab/spendgate.yml")).unwrap();
    assert_eq!(job(&file, "spendgate-gate")["stage"], "check");
}

#[test]
fn no_job_that_runs_the_projects_code_is_in_the_environment_of_a_token() {
    let project = project();
    project.write("../.git/HEAD", "").write("../a$b.whl", "");
    project.spendgate("init --ci gitlab --install-from a$b.whl").assert_exit(0);
    let file: Value = serde_saphyr::from_str(&project.read("../.gitlab-ci.yml")).unwrap();
    let variables = &job(&file, "spendgate-gate")["variables"];
    assert_eq!(
        (text(&variables["SPENDGATE_SOURCE"]), text(&variables["SPENDGATE_FOLDER"])),
        ("a$$b.whl", "project")
    );
    for name in file.as_object().unwrap().keys().filter(|name| name.starts_with("spendgate-")) {
        let job = job(&file, name);
        let runs_the_project = job["before_script"].to_string().contains("pip install");
        match text(&job["environment"]["name"]) {
            "" => assert!(runs_the_project, "{name}"),
            "spendgate-live" => {
                assert!(text(&job["rules"][0]["if"]).starts_with("$CI_PIPELINE_SOURCE == \"web\" &&"))
            }
            _ => assert!(!runs_the_project, "{name}"),
        }
    }
}

#[test]
fn a_gate_that_the_projects_workflow_would_never_run_is_refused() {
    let (project, branches) = (project(), "workflow:\r\n  rules:\r\n    - if: $CI_COMMIT_BRANCH\r\n");
    let before = project.write(".gitlab-ci.yml", format!("\u{feff}{branches}")).files("");
    let refused = project.spendgate("init --ci gitlab");
    let rule = r#"- if: $CI_PIPELINE_SOURCE == "merge_request_event""#;
    refused.assert_exit(2).assert_mentions(rule);
    assert_eq!(Vec::from_iter(project.files("").into_keys()), Vec::from_iter(before.into_keys()));
    project.edit(".gitlab-ci.yml", "rules:", &format!("rules:\r\n    {rule}"));
    project.spendgate("init --ci gitlab").assert_exit(0).assert_mentions("Wrote .gitlab/spendgate.yml");
}
