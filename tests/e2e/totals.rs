//! Running totals are those of the ledger, and a session can keep nothing else.

use std::time::Duration;

use spendgate::{Budget, BudgetLayer, ErrorKind, Fault, FaultKind, Profile, Session, Verdict};
use tower::{Layer, ServiceExt};

use crate::typed_shop::{ANY, Ask, RULES, World, ask};

#[tokio::test(start_paused = true)]
async fn polled_figures_are_the_reports_under_any_faults_and_for_each_case() {
    for seed in 0..20 {
        let faults = FaultKind::ALL.iter().map(|&kind| Fault::new(kind).probability(0.05));
        let (world, session) = (
            World::default(),
            Session::builder().inject(Profile::from_iter(faults).seed(seed)).unwrap().build(),
        );
        for task in 0..6 {
            let case = session.case(["even", "odd"][task % 2]);
            let _ = world.agent::<ANY>(case.clone(), &format!("{RULES} Task {task}."), true).await;
            assert_eq!(case.metrics(), case.report("case").metrics, "seed {seed}");
            assert_eq!(session.metrics(), session.report("whole").metrics, "seed {seed}");
            assert_eq!(session.metrics().total_tokens, Some(world.books().tokens), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_in_flight_is_unknown_unless_only_totals_are_kept() {
    for (builder, meanwhile) in
        [(Session::builder(), (1, None)), (Session::builder().totals_only(), (0, Some(0)))]
    {
        let (world, session) = (World::default(), builder.build());
        let slow = world.model::<ANY>().then(async |answer| {
            tokio::time::sleep(Duration::from_secs(3)).await;
            answer
        });
        let asking = tokio::spawn(session.model_layer().layer(slow).oneshot(ask()));
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!((session.metrics().requests, session.metrics().total_tokens), meanwhile);
        asking.await.unwrap().unwrap();
        let metrics = session.metrics();
        assert_eq!((metrics.total_tokens, metrics.latency_median), (Some(world.books().tokens), Some(3.0)));
    }
}

#[tokio::test]
async fn totals_outlast_their_records_keep_a_cap_and_reach_the_users_registry() {
    let (world, registry) = (World::default(), prometheus::Registry::new());
    let session = Session::builder().totals_only().prometheus(&registry).unwrap();
    let budget = BudgetLayer::with_session(session, Budget::new().max_requests(1_100)).unwrap();
    for number in 0..1_200 {
        let _ = budget
            .layer(world.model())
            .oneshot(Ask::<ANY> { rules: format!("Task {number}."), refunded: None })
            .await;
    }
    let books = world.books();
    assert_eq!(
        (books.replies, budget.metrics().requests, budget.metrics().total_tokens),
        (1_100, 1_200, Some(books.tokens))
    );
    let is_billed = |name: &str| {
        ["usage_input_tokens_total", "usage_output_tokens_total"].iter().any(|it| name.ends_with(it))
    };
    let families = registry.gather().into_iter().filter(|family| is_billed(family.name()));
    assert_eq!(
        families.map(|it| it.get_metric()[0].get_counter().get_value()).sum::<f64>(),
        books.tokens as f64
    );
    assert_eq!(budget.report().verdict, Verdict::Inconclusive, "with no records, nothing is passed");
    assert_eq!(Session::builder().prometheus(&registry).unwrap_err().kind(), ErrorKind::Setup);
}
