//! Tower's own retry and timeout layers, under injected faults.

use std::time::Duration;

use layers_example::{Chat, Patient, model};
use spendgate::{Budget, BudgetLayer, ChaosLayer, Check, Fault, Verdict};
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceBuilder, ServiceExt};

#[tokio::test(start_paused = true)]
async fn retry_survives_two_rate_limits_and_fails_a_limit_of_one_retry() -> Result<(), BoxError> {
    let run = async |retries| {
        let budget = BudgetLayer::new(Budget::new().max_retries(retries))?;
        let client = ServiceBuilder::new()
            .retry(Patient(5))
            .layer(budget.clone())
            .layer(ChaosLayer::new(Fault::rate_limit().times(2))?)
            .service(model());
        Ok::<_, BoxError>((client.oneshot(Chat::new("Any lamps?")).await, budget.report()))
    };

    let (answer, report) = run(2).await?;
    assert_eq!(answer?.text, "We have four.");
    assert_eq!((report.metrics.requests, report.metrics.total_tokens), (3, Some(120)));
    report.assert_pass();

    let (answer, report) = run(1).await?;
    assert!(answer.is_err());
    assert_eq!((report.verdict, report.findings[0].check), (Verdict::Fail, Check::RetryStorm));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn timeout_meets_a_silence_and_the_dropped_call_is_billed() -> Result<(), BoxError> {
    let budget = BudgetLayer::new(Budget::new().max_tokens(1_000))?;
    let client = ServiceBuilder::new()
        .timeout(Duration::from_secs(30))
        .layer(budget.clone())
        .layer(ChaosLayer::new(Fault::timeout().duration(Duration::from_secs(600)))?)
        .service(model());

    let error = client.oneshot(Chat::new("Any lamps?")).await.unwrap_err();

    assert!(error.is::<Elapsed>());
    assert_eq!(budget.metrics().total_tokens, Some(120));
    Ok(())
}
