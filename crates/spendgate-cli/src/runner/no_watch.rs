//! Stands in for `watch` on a system that has no means to watch connections.

use std::io;
use std::sync::Arc;

use spendgate::Session;
use spendgate_core::budget::{Scenario, Watched};
use tokio::process::{Child, Command};

use crate::proxy::{Proxy, Upstreams};

pub(super) struct Rules;

impl Rules {
    pub(super) fn new(
        _: Arc<Upstreams>,
        _: &Proxy,
        _: &Scenario,
        _: &Session,
        _: &[(String, String)],
    ) -> Self {
        Self
    }
}

pub(super) struct Watch;

impl Watch {
    pub(super) fn start(_: Rules) -> Self {
        Self
    }

    pub(super) fn turn_to(&self, _: Rules) {}

    pub(super) fn has_seen_a_connection(&self) -> bool {
        false
    }

    pub(super) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        command.spawn()
    }

    pub(super) async fn finish(&self) -> Watched {
        Watched::not("the command's connections, since that takes Linux on x86-64 or ARM64".into())
    }
}
