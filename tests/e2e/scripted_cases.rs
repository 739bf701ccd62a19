//! A scenario with a script has cases too.

use crate::shell_suite::{Suite, tests};

#[test]
fn each_case_of_a_scripted_suite_has_a_baseline_of_its_own() {
    let mut tests = tests(12);
    let suite = Suite::new(&tests);
    suite.project.write("script.toml", "[[reply]]\ntext = 'Yes.'\n".repeat(12));
    suite.rules("script = 'script.toml'").free("baseline refresh").assert_exit(0);
    let before = suite.project.files("budgets/baselines/suite");
    assert_eq!(before.len(), 12);
    assert_eq!(suite.free("gate").assert_exit(0).run().cases_with("status", "compared").len(), 12);

    tests[7].system = tests[7].system.repeat(2);
    assert_eq!(suite.set(&tests).free("gate").assert_exit(1).run().cases_with("verdict", "fail"), ["test_7"]);
    assert_eq!(
        suite.free("gate --case test_3").assert_exit(0).run().cases_with("status", "not-run").len(),
        11
    );

    suite.free("baseline refresh").assert_exit(0).assert_mentions("1 case stored");
    let after = suite.project.files("budgets/baselines/suite");
    assert_eq!(after.iter().filter(|(path, text)| before.get(*path) != Some(text)).count(), 1);
    suite.free("gate").assert_exit(0);
    assert!(!suite.project.path("budgets/requests").exists());
}
