use std::time::Duration;

use layers_example::{Chat, Patient, model};
use spendgate::{Error, Scenario, Script, Session};
use tower::{BoxError, ServiceBuilder, ServiceExt};

async fn agent(session: Session) -> Result<String, BoxError> {
    let client = ServiceBuilder::new()
        .timeout(Duration::from_secs(30))
        .retry(Patient(2))
        .layer(session.model_layer())
        .service(model());
    let answer = client.oneshot(Chat::new("Any lamps?")).await?;
    if answer.text.is_empty() { Err("the model said nothing".into()) } else { Ok(answer.text) }
}

#[tokio::test(start_paused = true)]
async fn the_clerk_stays_within_its_budget() -> Result<(), Error> {
    let scenario = Scenario::new("lamps")?.replies(Script::new().text("We have four."));
    scenario.gate(agent).await?.assert_pass();
    Ok(())
}
