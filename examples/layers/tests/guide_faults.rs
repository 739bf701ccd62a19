use layers_example::{Chat, Patient, model};
use spendgate::{Budget, BudgetLayer, ChaosLayer, Fault};
use tower::{BoxError, ServiceBuilder, ServiceExt};

#[tokio::test(start_paused = true)]
async fn two_rate_limits_are_survived() -> Result<(), BoxError> {
    let budget = BudgetLayer::new(Budget::new().max_retries(2).max_tokens(1_000))?;
    let client = ServiceBuilder::new()
        .retry(Patient(5))
        .layer(budget.clone())
        .layer(ChaosLayer::new(Fault::rate_limit().times(2))?)
        .service(model());

    client.oneshot(Chat::new("Any lamps?")).await?;
    budget.report().assert_pass();
    Ok(())
}
