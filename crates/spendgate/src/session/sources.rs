//! What answers a session's requests: the provider, a recording or a script.

use std::collections::BTreeMap;
use std::sync::Arc;

use spendgate_core::budget::{Selection, is_shared};
use spendgate_core::judge::Payment;
use spendgate_core::replay::{Recording, Script, Trust};

/// Where replies come from.
#[derive(Clone, Debug)]
pub(crate) enum Replies {
    Live,
    Replay(Arc<Recording>),
    /// The provider answers whatever the recording cannot be trusted with.
    ReplayOrLive(Arc<Recording>, Arc<Trust>),
    Script(Arc<Script>),
}

impl Replies {
    /// Whether any bill may change once the others are known.
    pub(crate) fn are_billed_as_a_whole(&self) -> bool {
        match self {
            Self::Live | Self::Script(_) => false,
            Self::Replay(recording) => recording.shows_cache_use(),
            Self::ReplayOrLive(..) => true,
        }
    }

    pub(crate) fn recording(&self) -> Option<&Arc<Recording>> {
        match self {
            Self::Replay(recording) | Self::ReplayOrLive(recording, _) => Some(recording),
            Self::Live | Self::Script(_) => None,
        }
    }
}

/// Where the replies of each case come from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sources {
    pub(crate) recordings: BTreeMap<String, Arc<Recording>>,
    pub(crate) selection: Selection,
    /// Nothing may reach a provider.
    pub(crate) is_replay: bool,
    /// With this, only what a recording cannot answer is paid for.
    pub(crate) payment: Option<Arc<Payment>>,
    /// The run is held to a budget, which must not depend on the number of workers.
    pub(crate) counts_fixtures_once: bool,
}

impl Sources {
    /// The replies of the case `name`, which is stored as `stored`.
    pub(crate) fn of(&self, name: &str, stored: Option<&str>) -> Replies {
        let is_left_out = !self.selection.has(name);
        match stored.and_then(|stored| self.recordings.get(stored)).cloned() {
            recording if self.is_replay || (is_left_out && !is_shared(name)) => {
                Replies::Replay(recording.unwrap_or_else(|| Arc::new(Recording::empty())))
            }
            Some(recording) if self.payment.is_some() || is_left_out => {
                let trust: Option<&Trust> = self.payment.as_ref().and_then(|it| it.trust.get(name));
                Replies::ReplayOrLive(recording, Arc::new(trust.cloned().unwrap_or_default()))
            }
            _ => Replies::Live,
        }
    }
}
