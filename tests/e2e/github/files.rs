//! What `init --ci github` writes.

use std::fs;

use serde_json::Value;

use super::runner::{ACTION, CHAOS, DRIFT, GATE, REFRESH, of_this_repository, step};
use crate::support::project;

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
    project
        .spendgate("init --ci github --install-from https://files.test/a.whl")
        .assert_exit(0)
        .assert_mentions(&format!("set SOURCE in .github/{ACTION} to https://files.test/a.whl"));
    for line in [
        "init",
        "init refund",
        "init --ci jenkins",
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
fn a_wheel_that_ci_would_not_have_or_could_not_run_is_pointed_out() {
    let project = project();
    project.git("init");
    project.write(".gitignore", "dist");
    let init =
        |wheel: &str| project.write(wheel, "").spendgate(&format!("init --ci github --install-from {wheel}"));
    init("a-1-py3-none-macosx_11_0_arm64.whl").assert_exit(2).assert_mentions("Linux");
    init("dist/a.whl").assert_exit(0).assert_mentions("git ignores dist/a.whl");
    init("../a.whl").assert_exit(0).assert_mentions("outside the repository");
    assert!(!init("vendor/a.whl").assert_exit(0).stdout.contains("a.whl"));
}

#[test]
fn init_writes_nothing_above_the_repository_that_it_is_run_in() {
    let project = project();
    project
        .write("../budgets/other.toml", "")
        .write(".git/HEAD", "")
        .spendgate("init refund -- agent")
        .assert_exit(0);
    assert!(project.path("budgets/refund.toml").exists() && !project.path("../budgets/refund.toml").exists());
}
