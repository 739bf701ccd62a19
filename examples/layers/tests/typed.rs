//! A model's client and a tool that keep their own request, response and error types.

use std::time::Duration;

use layers_example::{Chat, Failure, Stock, model, stock};
use spendgate::{ChaosLayer, Fault, FaultKind};
use tower::{BoxError, Layer, ServiceExt};

#[tokio::test(start_paused = true)]
async fn a_typed_model_and_a_typed_tool_meet_all_three_faults() -> Result<(), BoxError> {
    use FaultKind::{MalformedJson, RateLimit, Timeout, ToolMalformedJson, ToolRateLimit, ToolTimeout};
    let faults = [RateLimit, Timeout, MalformedJson, ToolRateLimit, ToolTimeout, ToolMalformedJson];
    let chaos = ChaosLayer::new(faults.map(Fault::new))?;
    let (model, stock) = (chaos.layer(model()), chaos.for_tools().layer(stock()));

    for failure in [Failure::SlowDown(Duration::from_secs(1)), Failure::NoAnswer, Failure::Garbage] {
        assert_eq!(model.clone().oneshot(Chat::new("Any lamps?")).await.unwrap_err(), failure);
        assert_eq!(stock.clone().oneshot(Stock("lamp")).await.unwrap_err(), failure);
    }

    assert_eq!(model.oneshot(Chat::new("Any lamps?")).await?.text, "We have four.");
    assert_eq!(stock.oneshot(Stock("lamp")).await?, [4, 0]);
    Ok(())
}
