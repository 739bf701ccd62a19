//! `advise`: each wasteful agent has a mended twin, and the provider's two bills say what the fix really saves.

mod caching;
mod files;
mod waste;

use serde_json::{Value, json};
use spendgate_tests::agent::SYSTEM_PROMPT;
use spendgate_tests::{Agent, Api, Bill, Outcome, Project, Provider, Reply, Tool, items, text};

use crate::batch;
use crate::batch::prose;
use crate::support::{assert_within, project_with};

fn savings(outcome: &Outcome) -> &[Value] {
    items(&outcome.assert_exit(0).run().json["savings"])
}

fn find<'a>(outcome: &'a Outcome, kind: &str) -> Option<&'a Value> {
    savings(outcome).iter().find(|saving| saving["kind"] == kind)
}

#[track_caller]
fn forecast(outcome: &Outcome, kind: &str) -> f64 {
    let saving = find(outcome, kind).unwrap_or_else(|| panic!("expected {kind}\n{outcome}"));
    text(&saving["saves_usd"]).parse().unwrap()
}

/// Records a project, and asks for advice once its provider is gone.
fn advised((project, provider): (Project, Provider)) -> (Outcome, Bill) {
    project.spendgate("baseline refresh --live").assert_exit(0);
    provider.stop();
    let advice = project.judge("advise");
    assert_eq!(provider.turned_away(), 0);
    (advice, provider.bill())
}

fn looking_up(agent: &Agent) -> (Project, Provider) {
    let provider = Provider::with().cache().plan(Reply::lookups(5)).start();
    (project_with(&provider, agent), provider)
}

fn sending(bodies: &[Value]) -> (Project, Provider) {
    let provider = batch::provider();
    (batch::project_sending(&provider, bodies), provider)
}

/// Returns the advice that the wasteful one got.
#[track_caller]
fn assert_forecast(kind: &str, wasteful: (Project, Provider), mended: (Project, Provider)) -> Outcome {
    let ((before, then), (after, now)) = (advised(wasteful), advised(mended));
    println!(
        "{kind}: forecast {}, saved {}\n{}",
        forecast(&before, kind),
        then.dollars() - now.dollars(),
        before.stdout
    );
    assert_within(10.0, forecast(&before, kind), then.dollars() - now.dollars());
    assert!(find(&after, kind).is_none(), "{after}");
    before
}

#[track_caller]
fn assert_twins(kind: &str, mended: &Agent, waste: impl FnOnce(&mut Agent)) -> Outcome {
    let mut wasteful = mended.clone();
    waste(&mut wasteful);
    assert_forecast(kind, looking_up(&wasteful), looking_up(mended))
}

fn returning(api: Api, result: &str) -> Agent {
    let mut agent = Agent::cached(api);
    agent.tools[0].result = format!("{{arguments}} {result}");
    agent
}

fn classifying(system: Value, task: String) -> Value {
    json!({ "model": "claude-sonnet-4-5", "max_tokens": 99, "system": system, "messages": [{ "role": "user", "content": task }] })
}

fn marked(text: &str) -> Value {
    json!({ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } })
}

fn spare_tools() -> impl Iterator<Item = Tool> {
    (0..12).map(|n| Tool::new(&format!("spare_{n}"), &prose(&format!("tool{n}"), 6), "id", "ok"))
}

#[test]
fn savings_that_overlap_are_priced_together_and_the_first_refresh_names_the_largest() {
    let mut mended = Agent::cached(Api::Anthropic);
    mended.tools.truncate(1);
    let mut wasteful = Agent { cache_control: false, send_twice: true, ..mended.clone() };
    wasteful.tools.extend(spare_tools());
    let (project, provider) = looking_up(&wasteful);
    project.scenario("refund", "runs_per_month = 2000");
    project.spendgate("baseline refresh --live").assert_exit(0).assert_mentions("(add-cache) saves $");
    let (advice, then) = (project.judge("advise --report a.md --report a.html"), provider.bill());

    let shares = Vec::from_iter(savings(&advice).iter().map(|it| it["share"].as_f64().unwrap()));
    assert!(shares.len() == 3 && shares.iter().sum::<f64>() > 1.0, "{advice}");
    let together = advice.run().json["savings_together"].as_f64().unwrap();
    assert_within(10.0, together * then.dollars(), then.dollars() - advised(looking_up(&mended)).1.dollars());
    let monthly = text(&find(&advice, "add-cache").unwrap()["monthly_usd"]).parse().unwrap();
    assert_within(0.1, monthly, 2000.0 * forecast(&advice, "add-cache"));
    for page in ["a.md", "a.html"] {
        assert!(project.read(page).contains("unused-tools") && project.read(page).contains("a month"));
    }

    // A fix that is accepted with no key is not advised again.
    let again = project.agent(&Agent { cache_control: true, ..wasteful }).spendgate("baseline refresh");
    assert!(!again.assert_exit(0).stdout.contains("saves"), "{again}");
    assert!(find(&project.judge("advise"), "add-cache").is_none());
}

#[test]
fn a_thrifty_agent_is_told_so_and_an_unpriced_one_in_tokens() {
    let (advice, _) = advised(looking_up(&Agent::chat()));
    assert!(savings(advice.assert_mentions("nothing to save")).is_empty());

    let agent = Agent {
        model: "house-model".into(),
        system: SYSTEM_PROMPT.into(),
        send_twice: true,
        ..Agent::chat()
    };
    let (advice, bill) = advised(looking_up(&agent));
    let saving = find(advice.assert_mentions("input tokens a run (50%)"), "repeated-request").unwrap();
    assert!(
        saving["saves_usd"].is_null() && saving["saves_tokens"].as_u64() > Some(bill.input_tokens / 2),
        "{saving}"
    );
}

#[test]
fn what_cannot_be_advised_on_gets_the_next_step() {
    let (project, _provider) = looking_up(&Agent::chat());
    project.spendgate("advise").assert_exit(2).assert_mentions("baseline refresh refund --live");
    project.spendgate("advise refnud").assert_exit(2).assert_mentions("`refund`");
    project.spendgate("advise gone.har").assert_exit(2).assert_mentions("gone.har");
    project.write("empty.har", "").spendgate("advise empty.har").assert_exit(0).assert_mentions("no call");
}
