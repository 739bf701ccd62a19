//! A gate against the baseline in `budgets/`, whose model is scripted. `SPENDGATE_REFRESH=1` stores it again.

use layers_example::{Chat, model};
use spendgate::{Check, Error, Scenario, Script, Session, Verdict};
use tower::{Layer, ServiceExt};

#[tokio::test(start_paused = true)]
async fn a_longer_prompt_fails_the_stored_baseline() -> Result<(), Error> {
    let scenario = Scenario::new("clerk")?.replies(Script::new().text("We have four."));
    let asking = |chat: Chat| {
        async move |session: Session| session.model_layer().layer(model()).oneshot(chat.clone()).await
    };
    let usual = Chat::new("Any lamps?");
    let longer = Chat { instructions: usual.instructions.repeat(3), ..usual.clone() };

    scenario.gate(asking(usual)).await?.assert_pass();
    if std::env::var_os("SPENDGATE_REFRESH").is_none() {
        let report = scenario.gate(asking(longer)).await?;
        assert_eq!(report.verdict, Verdict::Fail);
        assert!(report.findings().any(|finding| finding.check == Check::OverLimit));
    }
    Ok(())
}
