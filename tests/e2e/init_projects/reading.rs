//! What `init` makes of the files that it finds.

use spendgate_tests::Project;

use crate::github::runner::{ACTION, REFRESH, workflow};
use crate::support::project;

fn command(project: &Project, scenario: &str) -> String {
    let file: toml::Table = project.read(&format!("budgets/{scenario}.toml")).parse().unwrap();
    Vec::from_iter(file["command"].as_array().unwrap().iter().filter_map(toml::Value::as_str)).join(" ")
}

#[test]
fn each_suite_gets_a_scenario_and_a_project_with_none_is_told_what_to_give() {
    let project = project();
    project.spendgate("init").assert_exit(2).assert_mentions("spendgate init NAME -- COMMAND");
    project.write("package.json", "{").spendgate("init").assert_exit(2).assert_mentions("package.json");
    assert_eq!(project.files("").len(), 1);

    project.write("package.json", "\u{feff}{\r\n\"scripts\": { \"test\": \"jest\" } }");
    project.spendgate("init").assert_exit(0).assert_mentions("npm install --save-dev");
    assert_eq!(command(&project, "tests"), "npm test -- --testRunner=spendgate/jest-circus");
    project.spendgate("init").assert_exit(2).assert_mentions("exists already");

    project.write("requirements.txt", "pytest").spendgate("init --ci github").assert_exit(0);
    assert_eq!(project.files("budgets").len(), 1);
    project.spendgate("init shop").assert_exit(0).assert_mentions("refresh shop-pytest shop-jest --live");
    assert_eq!(command(&project, "shop-pytest"), "python3 -m pytest -p spendgate");
}

#[test]
fn recordings_are_marked_as_generated_and_the_file_keeps_what_it_had() {
    let declined = "budgets/recordings/** -linguist-generated\n";
    for (old, recordings) in
        [("", "set"), ("*.png binary", "set"), ("* text\r\n", "set"), (declined, "unset")]
    {
        let project = project();
        project.git("init");
        project.write(".gitattributes", old).spendgate("init one -- true").assert_exit(0);
        let marked = project.read(".gitattributes");
        assert!(
            marked.starts_with(old) && marked.lines().next().unwrap().starts_with(old.trim_end()),
            "{marked}"
        );
        for (file, state) in [
            ("budgets/recordings/tests/a.jsonl", recordings),
            ("budgets/requests/one.jsonl", "set"),
            ("budgets/baselines/one.toml", "unspecified"),
        ] {
            let found = project.git(&format!("check-attr linguist-generated {file}"));
            assert!(found.ends_with(&format!(": {state}\n")), "{found}");
        }
        project.spendgate("init two -- true").assert_exit(0);
        assert_eq!(project.read(".gitattributes"), marked);
    }
}

#[test]
fn the_jobs_get_the_names_of_keys_and_never_their_values() {
    const VALUES: [&str; 3] = ["Dummy1QwErTyUiOp", "Dummy2AsDfGhJkLz", "Dummy3ZxCvBnMqWe"];
    let [key, password, exported] = VALUES;
    let project = project().env("AZURE_OPENAI_API_KEY", exported);
    project.write("requirements.txt", "pytest").write(".python-version", "3.13\r\n").write(
        ".env",
        format!(
            "\u{feff}GROQ_API_KEY={key}\r\nDB_PASSWORD={password}\r\nA_MODEL={key}\r\nCHAT_MODEL=gpt-4o\r\n"
        ),
    );
    project.spendgate("init --ci github --live").assert_exit(0).assert_mentions("GROQ_API_KEY");
    project.spendgate("init --ci gitlab").assert_exit(0).assert_mentions("Python 3.13");
    let refresh = workflow(&project, REFRESH).to_string();
    assert!(refresh.contains("secrets.GROQ_API_KEY") && refresh.contains("secrets.AZURE_OPENAI_API_KEY"));
    assert!(!refresh.contains("DB_PASSWORD"));
    assert_eq!(workflow(&project, ACTION)["runs"]["steps"][0]["with"]["python-version"], "3.13");
    assert!(project.read(".gitlab-ci.yml").contains("image: python:3.13\n"));
    for (path, text) in project.files("..").into_iter().filter(|(path, _)| !path.ends_with(".env")) {
        assert!(VALUES.iter().all(|value| !text.contains(value)), "{}", path.display());
    }
}

#[test]
fn the_jobs_hold_no_login_and_no_name_that_they_cannot_use() {
    let project = project();
    project.write("requirements.txt", "pytest").write(
        ".env",
        "DB_DEPLOYMENT=admin:Dummy4PoIuYt@db.test:5432/shop\n11LABS_API_KEY=dummy\n3D_MODEL=cube\n\
         CHAT_MODEL=vertex:claude-sonnet-4-5@20250929\n",
    );
    project.spendgate("init --ci github").assert_exit(0);
    project.spendgate("init --ci gitlab").assert_exit(0);
    let of_github = workflow(&project, ACTION).to_string() + &workflow(&project, REFRESH).to_string();
    for jobs in [of_github, project.read(".gitlab-ci.yml")] {
        assert!(jobs.contains("CHAT_MODEL=vertex:claude-sonnet-4-5@20250929"), "{jobs}");
        assert!(["Dummy4", "11LABS", "3D_MODEL"].iter().all(|text| !jobs.contains(text)), "{jobs}");
    }
}
