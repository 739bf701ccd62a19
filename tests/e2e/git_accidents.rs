//! What git can do to a project's files is named or coped with, and never loosens a gate.

use std::fs;
use std::os::unix::fs::symlink;

use spendgate_tests::{Agent, Project};

use crate::shell_suite::{Suite, tests};
use crate::support::{BASELINE, RECORDING, Recorded, project, triple_prompt};

const POINTER: &str = "version https://git-lfs.github.com/spec/v1";

#[test]
fn a_pointer_a_conflict_and_a_broken_link_are_named_in_any_file() {
    let recorded = Recorded::new(Agent::chat());
    recorded
        .project
        .write("spendgate.toml", "")
        .write("chaos-profiles/own.toml", "[[fault]]\nkind = 'timeout'\n");
    for file in ["spendgate.toml", "budgets/refund.toml", "chaos-profiles/own.toml", BASELINE, RECORDING] {
        let project = project().copy_of(&recorded.project, "project");
        let is_refused = |fact: &str| {
            project
                .spendgate("chaos --profile own")
                .assert_exit(2)
                .assert_mentions(file)
                .assert_mentions(fact);
        };
        let sound = project.read(file);
        project.write(file, format!("{POINTER}\noid sha256:{}\nsize 123\n", "a".repeat(64)));
        is_refused("git lfs pull");
        project.write(file, format!("<<<<<<< HEAD\n{sound}=======\n{sound}>>>>>>> other\n"));
        is_refused("merge conflict");
        fs::remove_file(project.path(file)).unwrap();
        symlink("moved-away", project.path(file)).unwrap();
        is_refused(if file == RECORDING { "is missing" } else { "link to moved-away" });
    }
}

#[test]
fn a_conflict_that_a_file_only_quotes_is_no_error() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.scenario("refund", "masks = ['''\n<<<<<<< HEAD\n''']");
    recorded.judge("gate").assert_exit(0);
}

/// Commits a suite's files as `store` leaves them, and then has a dearer test accept its own cost.
fn assert_held_to_the_commit(store: impl FnOnce(&Project)) {
    let mut tests = tests(2);
    let suite = Suite::recorded(&tests);
    suite.project.git("init");
    store(&suite.project);
    suite.project.commit();
    suite.free("gate --against HEAD").assert_exit(0);

    tests[1].system = tests[1].system.repeat(3);
    suite.set(&tests).free("baseline refresh").assert_exit(0);
    assert_eq!(
        suite.free("gate --against HEAD").assert_exit(1).run().cases_with("verdict", "fail"),
        ["test_1"]
    );
}

#[test]
fn against_a_commit_its_links_are_followed() {
    assert_held_to_the_commit(|project| {
        for (number, (path, text)) in project.files("budgets").into_iter().enumerate() {
            let depth = path.strip_prefix(project.path("budgets")).unwrap().components().count();
            project.write(&format!("elsewhere/{number}"), text);
            fs::remove_file(&path).unwrap();
            symlink(format!("{}elsewhere/{number}", "../".repeat(depth)), path).unwrap();
        }
    });
}

#[test]
fn against_a_commit_a_linked_folder_is_followed_and_a_broken_link_is_refused() {
    assert_held_to_the_commit(|project| {
        fs::rename(project.path("budgets"), project.path("elsewhere")).unwrap();
        symlink("elsewhere", project.path("budgets")).unwrap();
    });

    let project = Recorded::new(Agent::chat()).project;
    symlink("moved-away", project.path("spendgate.toml")).unwrap();
    project.git("init");
    project.commit().write("moved-away", "");
    project.spendgate("gate --against HEAD").assert_exit(2).assert_mentions("spendgate.toml is a link");
}

#[test]
fn against_a_commit_its_pointers_are_resolved() {
    assert_held_to_the_commit(|project| {
        // A stand-in for Git LFS, whose pointers carry the file with them.
        project.git(&format!("config filter.lfs.clean 'echo {POINTER}; cat'"));
        project.git("config filter.lfs.smudge 'tail -n +2'");
        project.write(".gitattributes", "*.jsonl filter=lfs");
    });
}

#[test]
fn against_a_commit_rules_in_a_submodule_are_not_taken_for_absent() {
    for folder in ["budgets", "budgets/baselines"] {
        let recorded = Recorded::new(Agent::chat());
        for step in ["init", "add --all", "commit --message rules"] {
            recorded.project.git(&format!("-C {folder} {step}"));
        }
        recorded.project.git("init");
        recorded.project.commit();
        recorded.gate_after(triple_prompt).assert_exit(1);
        recorded.judge("baseline refresh").assert_exit(0);
        recorded.judge("gate --against HEAD").assert_exit(2).assert_mentions("submodule");
    }
}
