//! The example's budget, held in-process. `spendgate baseline refresh refund-in-process` accepts a change.

use refund_agent::{handle, http_client, openai, shop};
use spendgate::{Error, Scenario, Session};
use tower::{BoxError, Layer};

async fn agent(session: Session) -> Result<String, BoxError> {
    let model = openai(session.model_layer().layer(http_client()));
    let tools = session.tool_layer().layer(tower::service_fn(shop::run));
    handle("Refund order A1", model, tools).await
}

#[tokio::test]
async fn a_refund_stays_within_its_budget() -> Result<(), Error> {
    Scenario::load("refund-in-process")?.gate(agent).await?.assert_pass();
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_refund_survives_every_fault_at_every_call() -> Result<(), Error> {
    Scenario::load("refund-in-process")?.sweep(agent).await?.assert_pass();
    Ok(())
}

#[tokio::test]
async fn a_refund_keeps_its_instructions_however_long_its_history() -> Result<(), Error> {
    let report = Scenario::load("refund-in-process")?.stress(agent).await?;
    report.assert_pass();
    let rungs = &report.runs[0].ladder.as_ref().expect("the first run has the ladder").rungs;
    assert!(
        rungs
            .iter()
            .all(|rung| rung.overflows > 0 || rung.metrics.peak_context_tokens > Some(rung.history_tokens))
    );
    assert!(rungs.iter().any(|rung| rung.history_tokens == 50_000));
    Ok(())
}
