//! `BudgetLayer` and `ChaosLayer`, alone and in each order.

use std::time::Duration;

use spendgate::{Budget, BudgetLayer, ChaosLayer, Check, Fault, FaultKind, ModelError, Session, Verdict};
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::in_process::{Sent, chat, chat_reply};
use crate::support::chat_request;
use crate::typed_shop::{ANY, Answer, Ask, Refund, Trouble, World, ask};

fn layers(budget: Budget) -> (BudgetLayer, ChaosLayer) {
    let faults = [Fault::rate_limit(), Fault::timeout(), Fault::malformed_json()];
    (BudgetLayer::new(budget).unwrap(), ChaosLayer::new(faults).unwrap())
}

/// A retry layer, which passes `poll_ready` on.
#[derive(Clone)]
struct Persistent<S>(S);

impl<S: Service<Ask, Response = Answer, Error: Send, Future: Send> + Clone + Send + 'static> Service<Ask>
    for Persistent<S>
{
    type Response = Answer;
    type Error = S::Error;
    type Future = futures_util::future::BoxFuture<'static, Result<Answer, S::Error>>;

    fn poll_ready(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, ask: Ask) -> Self::Future {
        let inner = self.0.clone();
        Box::pin(async move {
            for wait in [2, 4, 8] {
                if let Ok(answer) = inner.clone().oneshot(ask.clone()).await {
                    return Ok(answer);
                }
                tokio::time::sleep(Duration::from_secs(wait)).await;
            }
            inner.oneshot(ask).await
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_above_chaos_has_the_providers_bill_whatever_lies_between() {
    for between in ["nothing", "a timeout", "retries"] {
        let (world, (budget, chaos)) = (World::default(), layers(Budget::new().max_retries(3)));
        let struck = chaos.layer(world.model());
        let answer: Result<_, BoxError> = match between {
            "nothing" => Persistent(budget.layer(struck)).oneshot(ask()).await.map_err(Into::into),
            "retries" => budget.layer(Persistent(struck)).oneshot(ask()).await.map_err(Into::into),
            _ => {
                let client = ServiceBuilder::new()
                    .layer(budget.clone())
                    .timeout(Duration::from_secs(1))
                    .service(struck);
                Persistent(client).oneshot(ask()).await
            }
        };
        answer.unwrap();
        let report = budget.report();
        report.assert_pass();
        assert_eq!(
            (report.metrics.requests, report.metrics.retries, world.books().replies),
            (4, 3, 3),
            "{between}"
        );
        assert_eq!(report.metrics.total_tokens, Some(world.books().tokens), "{between}");
        assert_eq!(report.ledger.iter().filter(|entry| entry.fault.is_some()).count(), 3, "{between}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_chaos_layer_that_the_budget_cannot_see_hands_its_bill_over() {
    let (world, (budget, chaos)) = (World::default(), layers(Budget::new()));
    let struck = chaos.layer(world.model());
    let hidden = budget.layer(service_fn(move |ask: Ask| struck.clone().oneshot(ask)));
    Persistent(hidden).oneshot(ask()).await.unwrap();
    let report = budget.report();
    assert_eq!((report.metrics.total_tokens, report.metrics.retries), (Some(world.books().tokens), 3));
    assert_eq!(report.ledger.iter().filter_map(|entry| entry.fault).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_stack_that_would_give_wrong_figures_is_refused_and_never_passes() {
    for (stack, says) in [
        ("upside down", "add BudgetLayer to the ServiceBuilder first"),
        ("hidden", "does not pass `poll_ready` on"),
        ("two profiles", "put them all in one ChaosLayer"),
    ] {
        let (world, (budget, chaos)) = (World::default(), layers(Budget::new()));
        let outcome = match stack {
            "upside down" => Persistent(chaos.layer(budget.layer(world.model()))).oneshot(ask()).await,
            "hidden" => {
                let struck = Persistent(chaos.layer(world.model()));
                budget.layer(service_fn(move |ask: Ask| struck.clone().oneshot(ask))).oneshot(ask()).await
            }
            _ => {
                budget.layer(chaos.layer(world.model::<ANY>())).oneshot(ask()).await.unwrap_err();
                budget.layer(layers(Budget::new()).1.layer(world.model::<ANY>())).oneshot(ask()).await
            }
        };
        assert!(
            matches!(&outcome, Err(Trouble::Model(ModelError::Refused(why))) if why.contains(says)),
            "{outcome:?}"
        );
        let report = budget.report();
        assert_eq!((report.verdict, world.books().replies), (Verdict::Error, 0), "{stack}");
        assert!(report.findings[0].message.contains(says));
    }
}

#[tokio::test]
async fn a_request_that_goes_round_the_chaos_layer_is_not_left_uncounted() {
    let (world, (budget, chaos)) = (World::default(), layers(Budget::new()));
    #[derive(Clone)]
    struct Elsewhere<S>(S, World);
    impl<S: Service<Ask, Error = Trouble>> Service<Ask> for Elsewhere<S> {
        type Response = Answer;
        type Error = Trouble;
        type Future = futures_util::future::BoxFuture<'static, Result<Answer, Trouble>>;
        fn poll_ready(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Trouble>> {
            self.0.poll_ready(cx)
        }
        fn call(&mut self, ask: Ask) -> Self::Future {
            self.1.model().call(ask)
        }
    }
    budget
        .layer(Elsewhere(chaos.layer(world.model::<ANY>()), world.clone()))
        .oneshot(ask())
        .await
        .unwrap_err();
    assert_eq!(budget.report().verdict, Verdict::Error);
}

#[tokio::test(start_paused = true)]
async fn faults_strike_only_the_clients_that_have_the_chaos_layer() {
    let (world, budget) = (World::default(), BudgetLayer::new(Budget::new()).unwrap());
    let chaos = ChaosLayer::new([Fault::rate_limit(), Fault::new(FaultKind::ToolCrash)]).unwrap();
    let mut model = budget.layer(chaos.layer(world.model::<ANY>()));
    model.call(ask()).await.unwrap_err();
    budget.for_tools().layer(world.till()).oneshot(Refund("A1".into())).await.unwrap();
    let till = budget.for_tools().layer(chaos.for_tools().layer(world.till()));
    till.oneshot(Refund("A2".into())).await.unwrap_err();
    assert_eq!((world.books().refunds, budget.metrics().tool_calls, budget.metrics().requests), (2, 2, 1));
}

#[tokio::test]
async fn a_budget_alone_stops_the_request_that_would_pass_it() {
    for (limit, replies) in [
        (Budget::new().max_requests(3), 3),
        (Budget::new().max_tokens(400), 4),
        (Budget::new().max_cost(0.001), 3),
    ] {
        let (world, budget) = (World::default(), BudgetLayer::new(limit.clone()).unwrap());
        let model = budget.layer(world.model::<ANY>());
        model.clone().oneshot(ask()).await.unwrap();
        budget.report().assert_pass();
        for _ in 0..10 {
            let _ = model.clone().oneshot(ask()).await;
        }
        assert_eq!((world.books().replies, budget.report().verdict), (replies, Verdict::Fail), "{limit:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_past_the_limit_does_not_reach_the_provider() {
    let (world, (budget, chaos)) = (World::default(), layers(Budget::new().max_retries(1)));
    Persistent(budget.layer(chaos.layer(world.model()))).oneshot(ask()).await.unwrap_err();
    assert_eq!(world.books().replies, 1, "only the reply that the timeout lost");
    assert_eq!(budget.report().main_finding().unwrap().check, Check::RetryStorm);
}

#[tokio::test(start_paused = true)]
async fn an_http_client_keeps_its_place_behind_both() {
    let provider = service_fn(async |_: Sent| {
        Ok::<_, BoxError>(http::Response::new(http_body_util::Full::<bytes::Bytes>::from(
            chat_reply("Done.", 100, 7).to_string(),
        )))
    });
    let (budget, chaos) = layers(Budget::new());
    let mut client = ServiceBuilder::new().layer(budget.clone()).layer(chaos).service(provider);
    assert_eq!(client.ready().await.unwrap().call(chat(chat_request(false))).await.unwrap().status(), 429);
    client.ready().await.unwrap().call(chat(chat_request(false))).await.unwrap_err();
    let bare = client.into_inner().into_inner();
    assert_eq!(bare.oneshot(chat(chat_request(false))).await.unwrap().status(), 200);
    assert_eq!((budget.metrics().requests, budget.metrics().total_tokens), (2, Some(107)));
}

#[tokio::test(start_paused = true)]
async fn a_meter_that_cannot_see_what_faults_cost_never_passes() {
    let struck = || Session::builder().inject(Fault::timeout()).unwrap().build().model_layer();
    for stack in ["two budgets", "over a session's faults", "under them", "a session over chaos", "under it"]
    {
        let (world, (budget, chaos), session) = (World::default(), layers(Budget::new()), Session::new());
        let (model, meter) = (world.model(), session.model_layer());
        let answer = match stack {
            "two budgets" => {
                Persistent(budget.layer(layers(Budget::new()).0.layer(chaos.layer(model))))
                    .oneshot(ask())
                    .await
            }
            "over a session's faults" => Persistent(budget.layer(struck().layer(model))).oneshot(ask()).await,
            "under them" => Persistent(struck().layer(budget.layer(model))).oneshot(ask()).await,
            "a session over chaos" => Persistent(meter.layer(chaos.layer(model))).oneshot(ask()).await,
            _ => Persistent(chaos.layer(meter.layer(model))).oneshot(ask()).await,
        };
        answer.expect(stack);
        assert_eq!(budget.report().verdict.max(session.report("session").verdict), Verdict::Error, "{stack}");
    }
    let (world, session) = (World::default(), Session::new());
    Persistent(session.model_layer().layer(struck().layer(world.model()))).oneshot(ask()).await.unwrap();
    session.report("one session over another").assert_pass();
}

#[tokio::test(start_paused = true)]
async fn a_client_may_ask_another_model_under_the_same_cap() {
    let (world, budget) = (World::default(), BudgetLayer::new(Budget::new().max_tokens(3_000)).unwrap());
    let chaos = ChaosLayer::new(Fault::timeout().call(9)).unwrap();
    let (guard, model) = (budget.layer(world.model::<ANY>()), world.model::<ANY>());
    let guarded = service_fn(move |asked: Ask| {
        let (guard, model) = (guard.clone(), model.clone());
        async move {
            guard.oneshot(Ask { rules: "Is this safe?".into(), refunded: None }).await?;
            model.oneshot(asked).await
        }
    });
    let asking = budget.layer(chaos.layer(guarded)).oneshot(ask());
    tokio::time::timeout(Duration::from_secs(1), asking).await.expect("it waits for itself").unwrap();
    assert_eq!((budget.metrics().requests, budget.metrics().total_tokens), (2, Some(world.books().tokens)));
}

#[tokio::test(start_paused = true)]
async fn the_cap_on_retries_lifts_after_an_outage_and_spares_samples() {
    let (world, budget) = (World::default(), BudgetLayer::new(Budget::new().max_retries(1)).unwrap());
    let chaos = ChaosLayer::new(Fault::new(FaultKind::ServerError).until(Duration::from_secs(10))).unwrap();
    let model = budget.layer(chaos.layer(world.model::<ANY>()));
    let mut answered = Vec::new();
    for _ in 0..6 {
        answered.push(model.clone().oneshot(ask()).await.is_ok());
        tokio::time::sleep(Duration::from_secs(if answered.len() < 2 { 1 } else { 25 })).await;
    }
    assert_eq!(answered, [false, false, false, false, true, true]);

    let slow = world.model::<ANY>().then(async |answer| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        answer
    });
    let model = BudgetLayer::new(Budget::new().max_retries(1)).unwrap().layer(slow);
    futures_util::future::try_join_all([(); 5].map(|()| model.clone().oneshot(ask()))).await.unwrap();
}
