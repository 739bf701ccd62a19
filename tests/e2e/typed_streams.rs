//! A client that streams types of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use spendgate::{
    Budget, BudgetLayer, Check, Fault, FaultKind, ModelError, Report, Scenario, Script, Session, Severity,
    Verdict,
};
use spendgate_tests::streaming::{ANSWER, Clerk, Event, Events, PAUSE, Question, provider};
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

fn question() -> Question {
    Question { rules: "Be brief.".into() }
}

/// The provider, and the tokens that it has billed.
fn billing() -> (BoxCloneSyncService<Question, Events, ModelError>, impl Fn() -> u64) {
    let billed = Arc::new(AtomicU64::new(0));
    let total = billed.clone();
    (provider(move |tokens| _ = total.fetch_add(tokens, Ordering::Relaxed)), move || {
        billed.load(Ordering::Relaxed)
    })
}

fn giving(events: Vec<Result<Event, ModelError>>) -> BoxCloneSyncService<Question, Events, ModelError> {
    BoxCloneSyncService::new(service_fn(move |_| {
        std::future::ready(Ok(stream::iter(events.clone()).boxed()))
    }))
}

#[tokio::test(start_paused = true)]
async fn each_chunk_passes_as_it_is_and_when_it_comes_and_the_reply_is_metered() {
    let ((provider, billed), session, started) = (billing(), Session::new(), Instant::now());
    let events = session.model_layer().layer(provider.clone()).oneshot(question()).await.unwrap();
    let timed: Vec<_> = events.map_ok(|event| (event, started.elapsed())).try_collect().await.unwrap();
    assert_eq!(session.metrics().total_tokens, Some(billed()));

    let direct: Vec<_> = provider.oneshot(question()).await.unwrap().try_collect().await.unwrap();
    assert_eq!(timed, Vec::from_iter(direct.into_iter().zip((1..).map(|count| PAUSE * count))));
}

#[tokio::test]
async fn the_clients_own_error_passes_and_a_stream_that_shows_nothing_is_unknown() {
    let broken = vec![Ok(Event::Words("We have".into())), Err(ModelError::Overloaded)];
    let session = Session::new();
    let events = session.model_layer().layer(giving(broken.clone())).oneshot(question()).await.unwrap();
    assert_eq!(events.collect::<Vec<_>>().await, broken);
    assert!(session.metrics().output_tokens > Some(0));

    let budget = BudgetLayer::new(Budget::new().max_tokens(1_000)).unwrap();
    budget.layer(giving(vec![Ok(Event::Ping); 3])).oneshot(question()).await.unwrap().count().await;
    assert_eq!((budget.metrics().total_tokens, budget.report().verdict), (None, Verdict::Inconclusive));
}

#[tokio::test]
async fn a_tool_call_that_came_in_parts_is_played_back_whole() {
    let part =
        |name: &str, arguments: &str| Ok(Event::Call { name: name.into(), arguments: arguments.into() });
    let stop = Ok(Event::Stop { is_whole: true, tokens: [20, 9] });
    let live = Session::builder().record().build();
    let client = giving(vec![part("stock", "{\"item\":"), part("", "\"lamp\"}"), stop.clone()]);
    live.model_layer().layer(client).oneshot(question()).await.unwrap().count().await;

    let replay = Session::builder().replay(&live.recording()).unwrap().build();
    let events = replay.model_layer().layer(giving(Vec::new())).oneshot(question()).await.unwrap();
    assert_eq!(
        events.collect::<Vec<_>>().await,
        [part("stock", &json!({ "item": "lamp" }).to_string()), stop]
    );
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_gives_a_part_of_its_text_and_is_billed_whole() {
    let (provider, billed) = billing();
    let session = Session::builder().inject(Fault::new(FaultKind::StreamCut)).unwrap().build();
    let events = session.model_layer().layer(provider).oneshot(question()).await.unwrap();
    let mut events: Vec<_> = events.collect().await;
    assert_eq!(events.pop(), Some(Err(ModelError::TimedOut)));
    let text = String::from_iter(events.into_iter().map(|event| match event {
        Ok(Event::Words(words)) => words,
        other => panic!("{other:?}"),
    }));
    assert!(!text.is_empty() && text != ANSWER && ANSWER.starts_with(&text), "{text}");
    assert_eq!(session.metrics().total_tokens, Some(billed()));
}

#[tokio::test(start_paused = true)]
async fn a_sweep_passes_a_careful_reader_and_fails_one_that_trusts_an_unfinished_stream() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = Scenario::new_in(&folder, "lamps").unwrap().replies(Script::new().text(ANSWER));
    let sweep = async |clerk: Clerk| -> Report {
        scenario.sweep(async |session| clerk.answer(session, giving(Vec::new())).await).await.unwrap()
    };
    let careful = sweep(Clerk::default()).await;
    assert_eq!((careful.verdict, careful.findings().count()), (Verdict::Pass, 0), "{careful}");
    for fault in
        [FaultKind::StreamCut, FaultKind::StreamStall, FaultKind::StreamError, FaultKind::StreamEarlyEnd]
    {
        let mut struck = careful.runs.iter().filter(|run| run.ledger[0].fault == Some(fault));
        assert!(struck.any(|run| run.completed == Some(true) && run.metrics.retries == 1), "{fault}");
    }

    let trusting = sweep(Clerk { trusts_unfinished_streams: true, ..Clerk::default() }).await;
    let failed = trusting.findings().filter(|finding| finding.severity == Severity::Fail);
    assert_eq!(Vec::from_iter(failed.map(|finding| finding.check)), [Check::BrokenReplyAccepted; 2]);
}
