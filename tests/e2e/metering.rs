//! `run` reports what the provider billed.

use spendgate_tests::{Agent, Api, Mishap, Provider};

use crate::support::{Recorded, project, project_with};

#[test]
fn figures_equal_the_bill_cache_included() {
    for api in [Api::Chat, Api::Anthropic] {
        for stream in [false, true] {
            let provider = Provider::with().cache().start();
            let outcome =
                project_with(&provider, &Agent { stream, ..Agent::cached(api) }).judge("run -- AGENT");
            assert!(provider.bill().cache_read_tokens > 0, "{outcome}");
            assert_eq!(outcome.assert_exit(0).run().assert_billed(provider.bill()).metric("requests"), 3);
        }
    }
}

#[test]
fn run_needs_no_set_up_and_leaves_stdout_to_the_agent() {
    let provider = Provider::start();
    let project = project().upstream(&provider);
    let direct = project.agent(&Agent::chat()).run_agent();

    let outcome = project.spendgate("run -- AGENT");
    assert_eq!(outcome.assert_exit(0).stdout, direct.stdout);
    assert!(outcome.stderr.contains('$'), "the summary belongs on stderr\n{outcome}");
}

#[test]
fn a_refused_attempt_is_a_retry_and_is_not_billed() {
    let provider = Provider::with().mishap(|n| (n == 2).then_some(Mishap::Status(500))).start();
    let outcome = project_with(&provider, &Agent::chat()).judge("run -- AGENT");
    let run = outcome.assert_exit(0).run().assert_billed(provider.bill());
    assert_eq!((run.metric("requests"), run.metric("retries")), (4, 1));
}

#[test]
fn gzipped_replies_are_metered_recorded_and_replayed() {
    for api in [Api::Chat, Api::Anthropic] {
        let provider = Provider::with().gzip().start();
        let live = project_with(&provider, &Agent::new(api)).judge("run -- AGENT");
        live.assert_exit(0).run().assert_billed(provider.take_bill());

        let recorded = Recorded::from(provider, Agent::new(api));
        recorded.judge("gate").assert_exit(0).run().assert_billed(recorded.bill);
    }
}

#[test]
fn an_unknown_model_has_no_cost_until_it_is_given_a_price() {
    let provider = Provider::start();
    let project = project_with(&provider, &Agent { model: "house-model-x".into(), ..Agent::chat() });

    let unpriced = project.judge("run -- AGENT");
    assert_eq!(unpriced.run().metric("total_tokens"), provider.take_bill().total_tokens());
    assert!(unpriced.run().json["metrics"]["cost_usd"].is_null(), "{unpriced}");

    project.write("spendgate.toml", "[prices.\"house-model-x\"]\ninput_mtok = 1.0\noutput_mtok = 4.0\n");
    project.judge("run -- AGENT").assert_exit(0).run().assert_billed(provider.bill());
}

#[test]
fn an_unknown_endpoint_is_shown_as_unmetered() {
    let provider = Provider::start();
    let outcome = project_with(&provider, &Agent { moderate: true, ..Agent::chat() }).judge("run -- AGENT");
    outcome.assert_exit(0).assert_mentions("unmetered").assert_mentions("/moderations");

    assert_eq!(provider.log()[0].request.target, "/v1/moderations");
    assert_eq!(outcome.run().assert_billed(provider.bill()).metric("requests"), 3);
}

#[test]
fn upstreams_in_the_project_file_come_before_the_environment() {
    let (from_environment, from_file) = (Provider::start(), Provider::start());
    let project = project_with(&from_environment, &Agent::chat());
    project.write("spendgate.toml", format!("[upstreams]\nopenai = \"{}/v1\"\n", from_file.url()));

    project.judge("run -- AGENT").assert_exit(0).run().assert_billed(from_file.bill());
    assert!(from_environment.log().is_empty());
}

#[test]
fn a_project_can_have_its_own_table_of_models() {
    let provider = Provider::start();
    let project = project_with(&provider, &Agent { model: "house-model-x".into(), ..Agent::chat() });
    project.write("spendgate.toml", "models = \"models.txt\"");
    project.spendgate("run -- AGENT").assert_exit(2).assert_mentions("models.txt");
    let table = r#"provider house {"id":"house","name":"House","api_pattern":"-","model_match":{"starts_with":"house"}}
        price house {"id":"house-model-x","match":{"equals":"house-model-x"},"prices":{"input_mtok":1,"output_mtok":4}}"#;
    project
        .write("models.txt", table)
        .judge("run -- AGENT")
        .assert_exit(0)
        .run()
        .assert_billed(provider.bill());
    project
        .write("models.txt", format!("{table}\nprices"))
        .spendgate("run -- AGENT")
        .assert_exit(2)
        .assert_mentions("models.txt:3");
}
