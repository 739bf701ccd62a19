//! Clients with types of their own get all that an HTTP client does.

use std::collections::BTreeSet;

use serde_json::json;
use spendgate::report::Basis;
use spendgate::{
    Budget, Check, ErrorKind, Fault, FaultKind, ModelError, Report, Scenario, Script, Session, Verdict,
};
use tower::{Layer, ServiceExt, service_fn};

use crate::typed_shop::{ANY, Answer, Ask, NOTHING, RECORDED, RULES, Trouble, World, ask};

fn failures(report: &Report) -> Vec<Check> {
    let mut checks = Vec::from_iter(report.runs.iter().filter_map(|run| Some(run.main_finding()?.check)));
    checks.sort();
    checks.dedup();
    checks
}

fn script() -> Script {
    Script::new().tool_call("refund", json!({ "order": "A1" })).text("It is refunded.")
}

#[tokio::test(start_paused = true)]
async fn each_fault_becomes_the_clients_own_error_and_is_billed_as_the_provider_billed_it() {
    use FaultKind as F;
    use ModelError as E;
    let retry_after = Some(std::time::Duration::from_secs(1));
    for (fault, error) in [
        (F::RateLimit, E::RateLimited { retry_after }),
        (F::QuotaExhausted, E::Quota),
        (F::Overloaded, E::Overloaded),
        (F::ServerError, E::Server),
        (F::BadGateway, E::Server),
        (F::AuthError, E::Auth),
        (F::ContextOverflow, E::ContextOverflow),
        (F::ConnectionReset, E::Unreachable),
        (F::Timeout, E::TimedOut),
        (F::MalformedJson, E::Malformed),
        (F::MalformedToolArgs, E::Malformed),
    ] {
        let (world, session) = (World::default(), Session::builder().inject(fault).unwrap().build());
        let model = session.model_layer().layer(world.model());
        assert_eq!(model.clone().oneshot(ask::<ANY>()).await, Err(Trouble::Model(error)), "{fault}");
        assert_eq!(model.oneshot(ask()).await.unwrap().trace.as_deref(), Some("eu-1"), "{fault}");
        let metrics = session.metrics();
        assert_eq!((metrics.requests, metrics.total_tokens), (2, Some(world.books().tokens)), "{fault}");
    }
}

#[tokio::test]
async fn a_clients_own_error_is_kept_and_is_free_only_if_it_is_named_as_a_refusal() {
    for (error, is_free) in [(Trouble::Busy, true), (Trouble::Model(ModelError::Server), false)] {
        let session = Session::new();
        let failing = service_fn(|_: Ask| std::future::ready(Err::<Answer, _>(Trouble::Busy)));
        let own = error.clone();
        let model = session.model_layer().layer(failing.map_err(move |_| own));
        assert_eq!(model.oneshot(ask()).await, Err(error));
        let metrics = session.metrics();
        assert_eq!((metrics.total_tokens == Some(0), metrics.basis == Basis::Estimated), (is_free, !is_free));
    }
}

#[tokio::test(start_paused = true)]
async fn a_serialisable_response_is_replayed_whole_and_a_longer_prompt_fails() {
    let (folder, world) = (tempfile::tempdir().unwrap(), World::default());
    let scenario = Scenario::new_in(&folder, "refund").unwrap().replay_tools();
    let agent = async |session| world.agent::<RECORDED>(session, RULES, false).await;
    scenario.clone().live(1).refresh(agent).await.unwrap().assert_pass();
    let paid = world.books();

    let checked =
        async |session| agent(session).await.map(|it| assert_eq!(it.trace.as_deref(), Some("eu-1")));
    let report = scenario.gate(checked).await.unwrap();
    report.assert_pass();
    assert_eq!(report.runs[0].metrics.total_tokens, Some(paid.tokens));
    let longer =
        scenario.gate(async |session| world.agent::<RECORDED>(session, &RULES.repeat(4), false).await).await;
    assert_eq!(failures(&longer.unwrap()), [Check::OverLimit]);

    let sweep = scenario.sweep(agent).await.unwrap();
    sweep.assert_pass();
    assert!(sweep.findings().all(|it| it.check != Check::FaultNotFired));
    assert_eq!(world.books(), paid, "a replay reaches neither the provider nor the till");
}

#[tokio::test(start_paused = true)]
async fn a_response_that_cannot_be_made_runs_live_and_is_refused_a_replay() {
    let (folder, world) = (tempfile::tempdir().unwrap(), World::default());
    let scenario = Scenario::new_in(&folder, "refund").unwrap();
    let (live, agent) =
        (scenario.clone().live(1), async |session| world.agent::<NOTHING>(session, RULES, false).await);
    live.refresh(agent).await.unwrap().assert_pass();
    live.gate(agent).await.unwrap().assert_pass();
    live.sweep(agent).await.unwrap().assert_pass();

    let error = scenario.gate(async |session| Ok::<_, Trouble>(agent(session).await.ok())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Setup);
    assert!(error.to_string().contains("ModelRequest::response"), "{error}");

    let report = live.inject(FaultKind::EmptyReply, agent).await.unwrap();
    assert_eq!((report.verdict, failures(&report)), (Verdict::Inconclusive, vec![Check::FaultNotFired]));
}

#[tokio::test(start_paused = true)]
async fn a_sweep_with_no_file_finds_a_resent_refund_on_one_core_as_on_all() {
    let (folder, world) = (tempfile::tempdir().unwrap(), World::default());
    let scenario =
        Scenario::new_in(&folder, "refund").unwrap().replies(script()).budget(Budget::new().once("refund"));
    let harmful = |report: &Report| {
        let failed = report
            .runs
            .iter()
            .filter(|run| run.main_finding().is_some_and(|it| it.check == Check::DoubleEffect));
        BTreeSet::from_iter(failed.filter_map(|run| run.ledger.iter().find_map(|entry| entry.fault)))
    };
    // It keeps no notes, so a restart makes even the careful one refund twice.
    let careful =
        scenario.sweep(async |session| world.agent::<ANY>(session, RULES, false).await).await.unwrap();
    assert_eq!(
        (failures(&careful), harmful(&careful)),
        (vec![Check::DoubleEffect], [FaultKind::Kill].into())
    );

    let hasty = async |session| world.agent::<ANY>(session, RULES, true).await;
    let (one, all) = (scenario.sweep(hasty).await.unwrap(), scenario.par_sweep(hasty).unwrap());
    assert_eq!(harmful(&one), [FaultKind::Kill, FaultKind::ToolTimeout].into());
    let outcomes = |it: &Report| {
        Vec::from_iter(it.runs.iter().map(|run| (run.title(), run.verdict, run.metrics.clone())))
    };
    assert_eq!((outcomes(&one), one.verdict), (outcomes(&all), all.verdict));

    let before = world.books().refunds;
    let report = scenario.inject(Fault::new(FaultKind::ToolTimeout), hasty).await.unwrap();
    assert_eq!(failures(&report), [Check::DoubleEffect]);
    assert_eq!(world.books().refunds - before, 3, "one in the undisturbed run, and two under the fault");
    assert_eq!((world.books().replies, folder.path().read_dir().unwrap().count()), (0, 0));
}

#[tokio::test]
async fn a_known_output_counts_without_its_input_at_the_sessions_own_price() {
    let session =
        Session::builder().prices("prices.gpt-4o = { input_mtok = 0, output_mtok = 1000 }").unwrap().build();
    let model = service_fn(async |_: Ask| {
        Ok::<_, Trouble>(Answer { text: "Yes.".into(), tokens: [0, 2_000], ..Answer::default() })
    });
    session.model_layer().layer(model).oneshot(ask()).await.unwrap();
    let metrics = session.metrics();
    assert_eq!((metrics.output_tokens, metrics.basis), (Some(2_000), Basis::Estimated));
    assert_eq!(metrics.cost_usd.unwrap().dollars(), 2.0);
}
