//! The runs that a chaos job is to make.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use spendgate_core::Run;
use spendgate_core::chaos::{Profile, Schedule};
use spendgate_core::ledger::FaultKind;
use spendgate_core::report::{Cell, LeftRun, Shard};

use super::{explore, priority};
use crate::project::LoadedScenario;

/// A quick sweep has this many cells. With its undisturbed runs it stays within 30 runs.
const QUICK: usize = 25;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChaosJob {
    #[serde(with = "as_text")]
    pub profiles: Vec<Profile>,
    pub seed: u64,
    /// The number of runs of each profile, on successive seeds. With no profiles, it is the number of runs with
    /// random faults.
    pub runs: Option<usize>,
    pub sweep: bool,
    /// The sweep has only its likeliest cells.
    pub quick: bool,
    /// The faults that spendgate may choose. An empty list allows all of them.
    pub only: Vec<FaultKind>,
    /// When the job ends, done or not. A test's paused clock does not bring that nearer.
    pub deadline: Option<SystemTime>,
    /// The runs are counted, and not made.
    pub dry_run: bool,
    pub shard: Option<Shard>,
    /// Whether reproducers are written to the project.
    pub stores_reproducers: bool,
}

/// A profile travels as its name and the text of its file.
mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use spendgate_core::chaos::Profile;

    pub(super) fn serialize<S: Serializer>(profiles: &[Profile], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(profiles.iter().map(|profile| (&profile.name, profile.to_text())))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Profile>, D::Error> {
        let read = |(name, text): (String, String)| {
            Profile::parse(&name, &text).map_err(|error| D::Error::custom(error.message))
        };
        Vec::deserialize(deserializer)?.into_iter().map(read).collect()
    }
}

#[derive(Clone)]
pub(super) struct Planned {
    /// The run's place in the whole job, however that is divided.
    pub(super) order: usize,
    pub(super) schedule: Schedule,
    pub(super) cell: Option<Cell>,
    pub(super) explored: bool,
}

impl Planned {
    /// Returns the case that spendgate chose to strike.
    pub(super) fn case(&self) -> Option<&str> {
        if !self.explored {
            return None;
        }
        self.schedule.profile.faults.first()?.case.as_deref()
    }

    pub(super) fn left(&self) -> LeftRun {
        LeftRun::new(&self.schedule.profile.name, self.cell, self.case())
    }
}

impl ChaosJob {
    fn is_at_random(&self) -> bool {
        self.profiles.is_empty() && self.runs.is_some()
    }

    /// Returns whether the job chooses faults from what an undisturbed run shows.
    pub(super) fn explores(&self) -> bool {
        self.sweep || self.is_at_random()
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| SystemTime::now() >= deadline)
    }

    /// Returns the runs of all shards together.
    pub(super) fn plan(&self, loaded: &LoadedScenario, clean: Option<&Run>) -> Vec<Planned> {
        let seeds = || (0..self.runs.unwrap_or(1) as u64).map(|nth| self.seed.wrapping_add(nth));
        let is_wanted = |kind| self.only.is_empty() || self.only.contains(&kind);
        let mut planned = Vec::new();
        let mut add = |schedule, cell, explored| {
            planned.push(Planned { order: planned.len(), schedule, cell, explored });
        };
        for profile in &self.profiles {
            for seed in seeds() {
                add(Schedule { profile: profile.clone(), seed }, None, false);
            }
        }
        if self.sweep
            && let Some(clean) = clean
        {
            let cells = explore::sweep(clean, loaded).into_iter().filter(|(cell, _)| is_wanted(cell.kind));
            for (cell, profile) in cells.take(if self.quick { QUICK } else { usize::MAX }) {
                add(Schedule { profile, seed: self.seed }, Some(cell), true);
            }
        }
        if self.is_at_random()
            && let Some(clean) = clean
        {
            for (seed, profile) in explore::combinations(clean, loaded, seeds(), is_wanted) {
                add(Schedule { profile, seed }, None, true);
            }
        }
        planned
    }

    pub(super) fn keep_own_shard(&self, planned: &mut Vec<Planned>) {
        if let Some(shard) = self.shard {
            let shards = priority::shards(
                &Vec::from_iter(planned.iter().map(|run| &run.schedule.profile)),
                shard.count,
            );
            planned.retain(|run| shards[run.order] + 1 == shard.index);
        }
    }
}
