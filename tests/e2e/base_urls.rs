//! A run sets as few variables as will do, and leads no provider's traffic or key to another.

use spendgate_tests::{Outcome, Project, Provider};

use crate::shell_suite::{Suite, answering, quoted, tests};

const NAMES: &str =
    "env | grep -E '(_URL|_BASE|_RUNTIME|_ENDPOINT|_KEY|_TOKEN|_BEDROCK)=' | cut -d= -f1 | sort > seen";

fn body() -> String {
    quoted(&tests(1)[0].bodies()[0].to_string())
}

/// A suite whose environment has no base URL and no key.
fn bare(rules: &str) -> Suite {
    let Suite { mut project, provider } = Suite::new(&[]);
    let variables = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"];
    for name in variables.into_iter().chain(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"]) {
        project = project.without_env(name);
    }
    let suite = Suite { project, provider };
    suite.rules(&format!("keys = []\n{rules}"));
    suite
}

fn seen(project: &Project) -> String {
    Vec::from_iter(project.read("seen").lines()).join(" ")
}

fn write_upstream(suite: &Suite) {
    suite.project.write("spendgate.toml", format!("[upstreams]\nopenai = '{}/v1'", suite.provider.url()));
}

#[test]
fn with_interception_only_the_users_own_base_urls_are_set() {
    let suite = bare("intercept = true");
    suite.run(NAMES).project.spendgate("run --intercept -- sh suite.sh");
    assert_eq!(seen(&suite.project), "SPENDGATE_URL");
    suite.project.write(
        ".env",
        "ANTHROPIC_BASE_URL=http://127.0.0.1:9\nOPENAI_BASE_URL=your address here\nAWS_REGION=<your region>",
    );
    suite.project.spendgate("run --intercept -- sh suite.sh");
    assert_eq!(seen(&suite.project), "ANTHROPIC_BASE_URL SPENDGATE_URL");
    suite.project.spendgate("run -- sh suite.sh");
    assert!(seen(&suite.project).contains("OPENAI_API_BASE OPENAI_BASE_URL"));
}

#[test]
fn an_agent_that_reads_a_base_url_is_told_the_line_that_gives_it_one() {
    let suite = bare("intercept = true");
    write_upstream(&suite);
    suite.run(&format!("set -u; OPENAI_API_KEY=key; ask {}", body()));
    let says_it = |outcome: &Outcome| _ = outcome.assert_mentions("`base_urls = true`");
    let refresh = suite.project.judge("baseline refresh --live");
    says_it(refresh.assert_exit(4).assert_mentions("OPENAI_BASE_URL, which is not set"));
    says_it(suite.run("true").project.judge("baseline refresh --live").assert_exit(3));

    suite
        .run(&format!("set -u; OPENAI_API_KEY=key; ask {}", body()))
        .rules("intercept = true\nbase_urls = true");
    assert_eq!(suite.record().requests, 1);
}

#[test]
fn a_gateway_in_the_projects_env_file_is_the_upstream_and_a_replay_needs_no_such_file() {
    let suite = bare("intercept = true");
    let file = format!(
        "OPENAI_BASE_URL={}/v1\r\nHOUSE_TOKEN=key-of-the-gateway\r\nSHOP_API_KEY=key-of-a-tool",
        suite.provider.url()
    );
    let agent = format!("{NAMES}\nOPENAI_API_KEY=${{HOUSE_TOKEN:-key-of-the-gateway}}; ask {}", body());
    suite.run(&agent).project.write(".env", file);
    assert_eq!(suite.record().requests, 1);

    suite.project.write(".env", "");
    suite.free("gate").assert_exit(0);
    assert_eq!(seen(&suite.project), "HOUSE_TOKEN OPENAI_BASE_URL SPENDGATE_URL");
    assert!(suite.project.files("budgets").values().all(|text| !text.contains("key-of-")));
}

#[test]
fn a_replay_has_each_key_that_the_recording_had_and_none_that_it_lacked() {
    let suite = bare("");
    write_upstream(&suite);
    suite.run(&format!("env | grep -E '_(KEY|BEDROCK)=' > seen; ask {}", body()));
    suite.project.write(".env", "GOOGLE_GENERATIVE_AI_API_KEY=key-for-google");
    suite.record();
    suite.project.write(".env", "");
    suite.free("gate").assert_exit(0);
    let keys = suite.project.read("seen");
    assert!(keys.starts_with("GOOGLE_GENERATIVE_AI_API_KEY=") && keys.lines().count() == 1, "{keys}");
    assert!(!keys.contains("key-for-google"));
}

#[test]
fn a_key_that_no_variable_held_is_replayed_under_its_usual_name() {
    let suite = bare("");
    write_upstream(&suite);
    suite.run(&format!("OPENAI_API_KEY=$(cat vault || printenv OPENAI_API_KEY) && ask {}", body()));
    suite.project.write("vault", "key-from-a-vault");
    suite.record();
    std::fs::remove_file(suite.project.path("vault")).unwrap();
    suite.free("gate").assert_exit(0);
}

#[test]
#[ignore = "names a provider's host"]
fn a_gateway_that_was_only_found_gets_nothing_that_is_sent_to_the_providers_own_host() {
    let suite = bare("intercept = true");
    suite.project.write(".env", format!("OPENAI_BASE_URL={}/v1", suite.provider.url()));
    suite.run(&format!("post {} https://api.openai.com/v1/chat/completions", body()));
    suite.free("run --intercept -- sh suite.sh").assert_mentions("cannot reach the upstream");
}

/// As Azure's client for JavaScript chooses its address.
fn ask_azure() -> String {
    let address = "${OPENAI_BASE_URL:-$AZURE_OPENAI_ENDPOINT/v1}/chat/completions";
    format!("post {} \"{address}\" -H 'api-key: key-for-azure'", body())
}

#[test]
fn a_client_for_azure_reaches_azure_and_is_replayed_with_no_endpoint() {
    let (suite, azure) = (bare(""), answering().start());
    write_upstream(&suite);
    suite.run(&ask_azure()).project.write(".env", format!("AZURE_OPENAI_ENDPOINT={}", azure.url()));
    suite.project.judge("baseline refresh --live").assert_exit(0).run().assert_billed(azure.bill());
    assert_eq!((azure.take_bill().requests, suite.provider.log().len()), (1, 0));

    suite.project.write(".env", "");
    suite.free("gate").assert_exit(0);
    assert!(azure.log().is_empty());

    suite.rules("keys = []\nbase_urls = true").run(&format!("{} --no-fail", ask_azure()));
    suite.project.write(".env", format!("AZURE_OPENAI_ENDPOINT={}", azure.url()));
    suite.free("baseline refresh --live").assert_exit(3);
}

#[test]
fn a_second_resource_of_azure_keeps_its_own_address() {
    let suite = bare("");
    suite.project.write(".env", "AZURE_OPENAI_ENDPOINT=https://one.test\nAZURE_API_BASE=https://two.test");
    suite.run(NAMES).project.spendgate("run -- sh suite.sh");
    let seen = seen(&suite.project);
    assert!(seen.contains("AZURE_OPENAI_ENDPOINT") && !seen.contains("AZURE_API_BASE"), "{seen}");
}

#[test]
#[ignore = "names a provider's host"]
fn a_request_for_azure_is_never_sent_to_openai() {
    let suite = bare("");
    let outcome = suite.run(&format!("{} --no-fail", ask_azure())).project.spendgate("run -- sh suite.sh");
    outcome.assert_exit(3).assert_mentions("this request is for Azure");
}

#[test]
fn a_header_of_ours_is_forwarded_only_where_it_is_signed() {
    let provider = Provider::start();
    let suite = Suite::served_by(provider, &[]);
    let ask = |signed: &str| {
        let signature =
            format!("-H 'authorization: Signature Credential=a, SignedHeaders={signed}, Signature=b'");
        let ours = "-H 'x-spendgate-case: row' -H 'x-spendgate-agent: clerk'";
        format!("post {} \"$OPENAI_BASE_URL/chat/completions\" {signature} {ours}\n", body())
    };
    suite.run(&[ask("date;x-spendgate-case"), ask("date")].concat()).project.spendgate("run -- sh suite.sh");
    let arrived = suite.provider.log().into_iter().map(|exchange| {
        ["x-spendgate-case", "x-spendgate-agent"].map(|name| exchange.request.headers.get(name).is_some())
    });
    assert_eq!(Vec::from_iter(arrived), [[true, false], [false, false]]);
}

#[test]
fn a_client_that_retries_every_429_is_refused_with_another_status() {
    let suite = Suite::new(&[]);
    let ask = |client: &str| {
        format!("ask {} -A '{client}' -o /dev/null -w '%{{http_code}} ' >> statuses\n", body())
    };
    let script =
        ["first", "OpenAI/JS 7.82.1", "ai/7.1.5 ai-sdk/provider-utils/5.0.1", "google-genai-sdk/3.12.0"]
            .map(ask);
    suite.run(&script.concat()).project.spendgate("run --max-requests 1 -- sh suite.sh").assert_exit(1);
    assert_eq!(suite.project.read("statuses"), "200 429 402 402 ");
}
