use std::sync::Arc;

use clap::Args;
use prometheus::Registry;
use spendgate::{Error, SessionBuilder, Verdict};

use crate::options::{self, CapFlags};
use crate::proxy::{BaseUrls, Proxy, Surroundings, Upstreams};
use crate::{interrupt, output};

/// Run the metering proxy alone, with Prometheus metrics at /metrics
#[derive(Args, Debug)]
#[command(after_help = "Example:\n  spendgate serve --port 8787 --max-cost 20")]
pub(crate) struct Serve {
    /// The port on 127.0.0.1. With 0, a free one is taken
    #[arg(long, value_name = "N", default_value_t = 8787)]
    port: u16,
    #[command(flatten)]
    caps: CapFlags,
}

impl Serve {
    pub(super) async fn run(self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        let upstreams = Arc::new(Upstreams::resolve(&project.settings, &Surroundings::default())?);
        let registry = Registry::new();
        let session = project.session().totals_only().prometheus(&registry)?;
        let session = self.caps.breaker().into_iter().fold(session, SessionBuilder::breaker).build();
        interrupt::listen();
        let socket = Proxy::listen(self.port, &upstreams)?;
        let proxy =
            Proxy::start(socket, upstreams.clone(), None, session, Some(registry), Default::default())?;
        let url = proxy.url();
        let exports = upstreams
            .variables(&url, BaseUrls::All, &Surroundings::default())
            .into_iter()
            .map(|(name, value)| format!("\n  export {name}={value}"));
        output::to_stdout(format!(
            "Listening on {url}, with totals at {url}/metrics. For the agent:{}",
            exports.collect::<String>()
        ));

        interrupt::wait().await;
        Ok(Verdict::Pass)
    }
}
