//! What answers a session's requests: the provider, a recording or a script.

use std::collections::BTreeMap;
use std::sync::Arc;

use spendgate_core::budget::{Selection, is_shared};
use spendgate_core::judge::{Pairs, RerecordPlan};
use spendgate_core::replay::{Recording, ReusableReplies, Script};

/// Where replies come from.
#[derive(Clone, Debug)]
pub(crate) enum Replies {
    Live,
    Replay(Arc<Recording>),
    /// The provider answers whatever the recording may not.
    ReplayOrLive(Arc<Recording>, Arc<ReusableReplies>),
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
    /// It answers all the cases, in the order of their requests.
    pub(crate) script: Option<Arc<Script>>,
    pub(crate) selection: Selection,
    /// Nothing may reach a provider.
    pub(crate) is_replay: bool,
    /// The scenario is stored case by case, whether or not this run names any.
    pub(crate) has_stored_cases: bool,
    /// With this, only what a recording cannot answer is paid for.
    pub(crate) rerecord: Option<Arc<RerecordPlan>>,
    /// Which stored case each case is, as far as an earlier run has shown it.
    pub(crate) pairs: Arc<Pairs>,
    /// The run is held to a budget, which must not depend on the number of workers.
    pub(crate) counts_fixtures_once: bool,
}

impl Sources {
    /// Whether a recording may answer any request of this case.
    pub(crate) fn may_replay(&self, name: &str) -> bool {
        self.script.is_none() && (self.is_replay || self.rerecord.is_some() || !self.selection.has(name))
    }

    /// The recordings that may answer the cases which run.
    pub(crate) fn replayed(&self) -> Vec<Arc<Recording>> {
        let runs = |name: &str| self.may_replay(name) && (!self.leaves_out(name) || is_shared(name));
        self.recordings
            .iter()
            .filter(|(name, _)| runs(name))
            .map(|(_, recording)| recording.clone())
            .collect()
    }

    /// Whether a plugin should leave a test out. A script needs them all, to stay in step.
    pub(crate) fn leaves_out(&self, test: &str) -> bool {
        self.script.is_none() && !self.selection.has(test)
    }

    /// The replies of the case `name`, which is stored as `stored`.
    pub(crate) fn of(&self, name: &str, stored: Option<&str>) -> Replies {
        if let Some(script) = &self.script {
            return Replies::Script(script.clone());
        }
        match stored.and_then(|stored| self.recordings.get(stored)).cloned() {
            recording if self.is_replay || (self.leaves_out(name) && !is_shared(name)) => {
                Replies::Replay(recording.unwrap_or_else(|| Arc::new(Recording::empty())))
            }
            Some(recording) if self.may_replay(name) => {
                let reusable = self.rerecord.as_ref().and_then(|plan| plan.reusable.get(name));
                Replies::ReplayOrLive(recording, Arc::new(reusable.cloned().unwrap_or_default()))
            }
            _ => Replies::Live,
        }
    }
}
