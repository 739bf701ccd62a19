//! Starts the servers that a scenario's command talks to, and waits until they can be used.

use std::collections::BTreeMap;
use std::time::Duration;

use spendgate_core::Ending;
use spendgate_core::budget::Service;

use super::Launch;
use crate::{interrupt, proxy};

const MAX_WAIT: Duration = Duration::from_secs(120);
const BETWEEN_TRIES: Duration = Duration::from_millis(50);

/// Starts the services in the order of their names. If one fails, returns how the run ends.
pub(super) async fn start(
    services: &BTreeMap<String, Service>,
    launch: &mut Launch,
    limit: Option<Duration>,
) -> Result<(), Ending> {
    let limit = limit.map_or(MAX_WAIT, |limit| limit.min(MAX_WAIT));
    for (name, Service { command, ready }) in services {
        let failed = |how: String| Ending::NotStarted(format!("the service `{name}` {how}"));
        let uri = ready
            .trim()
            .parse()
            .map_err(|_| failed(format!("has `{ready}` for `ready`, which is no address")))?;
        // The tests would talk to a server whose model calls nobody sees.
        if proxy::answers(&uri).await {
            return Err(failed(format!(
                "was not started, since another server answers at {ready}; stop that one"
            )));
        }
        let service =
            launch.spawn_service(command).map_err(|why| failed(format!("was not started: {why}")))?;
        let is_ready = async {
            while !proxy::answers(&uri).await {
                tokio::time::sleep(BETWEEN_TRIES).await;
            }
        };
        // A command such as `docker compose up -d` ends well, and leaves its server running.
        tokio::select! {
            () = is_ready => {}
            Some(how) = service.failure() => return Err(failed(format!("{how} before it was ready"))),
            () = interrupt::wait() => return Err(Ending::Interrupted),
            () = tokio::time::sleep(limit) => return Err(failed(format!("did not answer at {ready} within {limit:?}"))),
        }
    }
    Ok(())
}
