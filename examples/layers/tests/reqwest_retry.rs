//! `reqwest-retry` under every fault, with a scripted model.

use reqwest_middleware::ClientBuilder;
use reqwest_retry::policies::ExponentialBackoff;
use reqwest_retry::{Jitter, RetryTransientMiddleware};
use spendgate::{Check, FaultKind, Scenario, Script, Session};
use tower::BoxError;

const URL: &str = "https://api.openai.com/v1/chat/completions";
const BODY: &str = r#"{"model": "gpt-4o", "messages": [{"role": "user", "content": "Any lamps?"}]}"#;

#[test]
fn reqwest_retry_gets_over_broken_connections_and_ignores_retry_after() -> Result<(), BoxError> {
    let agent = async |session: Session| {
        let backoff = ExponentialBackoff::builder().jitter(Jitter::None).build_with_max_retries(2);
        let client = ClientBuilder::new(reqwest::Client::new())
            .with(RetryTransientMiddleware::new_with_policy(backoff))
            .with(session.model_layer())
            .build();
        Ok::<_, BoxError>(client.post(URL).body(BODY).send().await?.error_for_status()?.text().await?)
    };

    let report = Scenario::new("lamps")?.replies(Script::new().text("We have four.")).par_sweep(agent)?;

    for fault in [FaultKind::ConnectionReset, FaultKind::Timeout, FaultKind::ServerError] {
        let mut struck = report.runs.iter().filter(|run| run.ledger[0].fault == Some(fault));
        assert!(struck.any(|run| run.completed == Some(true) && run.metrics.retries == 1), "{fault}");
    }
    assert!(report.findings().any(|finding| finding.check == Check::RetryAfterIgnored));
    Ok(())
}
