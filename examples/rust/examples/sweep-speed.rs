//! Sweeps the agent on a task of five model calls, and prints the runs of each sweep. `ci/bench` times it.
//! With the argument `one-core`, the runs are made one after another.

use std::fs;

use refund_agent::{handle, http_client, openai, shop};
use spendgate::{Scenario, Session};
use tower::{BoxError, Layer};

const SWEEPS: usize = 5;
const SCRIPT: &str = r#"
[[reply]]
tool_calls = [{ name = "get_order", arguments = { order_id = "A1" } }]
[[reply]]
tool_calls = [{ name = "refund", arguments = { order_id = "A1", amount_cents = 4200 } }]
[[reply]]
tool_calls = [{ name = "get_order", arguments = { order_id = "A2" } }]
[[reply]]
tool_calls = [{ name = "refund", arguments = { order_id = "A2", amount_cents = 1850 } }]
[[reply]]
text = "I have refunded $42.00 for order A1 and $18.50 for order A2."
"#;

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), BoxError> {
    let project = tempfile::tempdir()?;
    fs::create_dir(project.path().join("budgets"))?;
    fs::write(project.path().join("budgets/refunds.toml"), r#"script = "script.toml""#)?;
    fs::write(project.path().join("script.toml"), SCRIPT)?;

    let agent = async |session: Session| {
        let model = openai(session.model_layer().layer(http_client()));
        let tools = session.tool_layer().layer(tower::service_fn(shop::run));
        handle("Refund orders A1 and A2", model, tools).await
    };
    let scenario = Scenario::load_from(project.path(), "refunds")?;
    scenario.refresh(&agent).await?.assert_pass();
    let on_one_core = std::env::args().any(|argument| argument == "one-core");
    for _ in 0..SWEEPS {
        let report = if on_one_core { scenario.sweep(agent).await? } else { scenario.par_sweep(agent)? };
        report.assert_pass();
        println!("{}", report.runs.len());
    }
    Ok(())
}
