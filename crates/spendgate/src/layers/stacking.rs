//! How a budget layer and a chaos layer in one stack find each other.
//!
//! A record must hold both what the agent got and what the provider billed, so one layer has to write it. A budget
//! layer learns from `poll_ready` that there is a chaos layer below it, and then lends that layer its session.
//! Where a layer such as `Buffer` hides that, each keeps a record, and the chaos layer hands its bill over.
//!
//! A layer looks for the one above it when its future is polled. `Buffer` calls it from another task, and leaves the
//! polling to the caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use tokio::task::futures::TaskLocalFuture;

use crate::Session;

tokio::task_local! {
    static ABOVE: Arc<Above>;
}

/// The layer that a request has just passed.
pub(super) struct Above {
    pub(super) role: Role,
    /// The tool that the request is for, if any. A tool may call models and other tools, which are requests of
    /// their own.
    tool: Option<String>,
    was_met: AtomicBool,
}

pub(super) enum Role {
    /// A chaos layer, and the session that meters its requests.
    Chaos(Session),
    /// A budget layer that meters the request itself.
    Meters(Session),
    /// A budget layer that leaves the metering to the chaos layer below it.
    Lends(Session),
}

impl Above {
    pub(super) fn new(role: Role, tool: Option<String>) -> Arc<Self> {
        Arc::new(Self { role, tool, was_met: AtomicBool::new(false) })
    }

    /// Returns the layer above the one that asks, for a request to this tool or to a model.
    pub(super) fn of(tool: Option<&str>) -> Option<Arc<Self>> {
        ABOVE.try_with(Arc::clone).ok().filter(|above| above.tool.as_deref() == tool)
    }

    /// Lets the layers below see this one.
    pub(super) fn over<T: 'static>(
        self: &Arc<Self>,
        call: impl FnOnce() -> BoxFuture<'static, T>,
    ) -> TaskLocalFuture<Arc<Self>, BoxFuture<'static, T>> {
        ABOVE.scope(self.clone(), ABOVE.sync_scope(self.clone(), call))
    }

    /// Returns whether no request has come from it before.
    pub(super) fn meet(&self) -> bool {
        !self.was_met.swap(true, Ordering::Relaxed)
    }

    pub(super) fn was_met(&self) -> bool {
        self.was_met.load(Ordering::Relaxed)
    }
}
