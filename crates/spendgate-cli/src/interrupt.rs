//! Ctrl-C and its kin. They end the runs in progress, which are then reported as far as they got.

use std::sync::LazyLock;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

static INTERRUPTED: LazyLock<watch::Sender<bool>> = LazyLock::new(watch::Sender::default);

pub(crate) fn listen() {
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()] {
        if let Ok(mut signals) = signal(kind) {
            tokio::spawn(async move {
                signals.recv().await;
                INTERRUPTED.send_replace(true);
            });
        }
    }
}

pub(crate) fn happened() -> bool {
    *INTERRUPTED.borrow()
}

pub(crate) async fn wait() {
    // The sender is never dropped.
    let _ = INTERRUPTED.subscribe().wait_for(|&interrupted| interrupted).await;
}
