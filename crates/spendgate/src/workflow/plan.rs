//! The runs that a chaos job is to make.

use spendgate_core::Run;
use spendgate_core::chaos::{Profile, Schedule};
use spendgate_core::ledger::FaultKind;
use spendgate_core::report::{Cell, LeftRun, Shard};
use tokio::time::Instant;

use super::{explore, priority};
use crate::project::LoadedScenario;

/// The cells of a quick sweep. With its undisturbed runs it stays within 30.
const QUICK: usize = 25;

#[derive(Clone, Debug, Default)]
pub struct ChaosJob {
    pub profiles: Vec<Profile>,
    pub seed: u64,
    /// With profiles, the runs of each, on successive seeds. Without, the runs with random faults.
    pub runs: Option<usize>,
    pub sweep: bool,
    /// The sweep has only its likeliest cells.
    pub quick: bool,
    /// The faults that spendgate may choose. Empty for all.
    pub only: Vec<FaultKind>,
    /// When the job ends, done or not.
    pub deadline: Option<Instant>,
    /// The runs are counted, and not made.
    pub dry_run: bool,
    pub shard: Option<Shard>,
    /// Whether reproducers are written to the project.
    pub stores_reproducers: bool,
}

pub(super) struct Planned {
    /// Its place in the whole job, however that is divided.
    pub(super) order: usize,
    pub(super) schedule: Schedule,
    pub(super) cell: Option<Cell>,
    pub(super) explored: bool,
}

impl Planned {
    /// The case that spendgate chose to strike.
    pub(super) fn case(&self) -> Option<&str> {
        self.schedule.profile.faults.first().filter(|_| self.explored)?.case.as_deref()
    }

    pub(super) fn left(&self) -> LeftRun {
        LeftRun::new(&self.schedule.profile.name, self.cell, self.case())
    }
}

impl ChaosJob {
    fn is_at_random(&self) -> bool {
        self.profiles.is_empty() && self.runs.is_some()
    }

    /// Whether it chooses faults from what an undisturbed run shows.
    pub(super) fn explores(&self) -> bool {
        self.sweep || self.is_at_random()
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// The runs of all shards together.
    pub(super) fn plan(&self, loaded: &LoadedScenario, clean: Option<&Run>) -> Vec<Planned> {
        let seeds = || (0..self.runs.unwrap_or(1) as u64).map(|nth| self.seed.wrapping_add(nth));
        let is_wanted = |kind| self.only.is_empty() || self.only.contains(&kind);
        let given = self.profiles.iter().flat_map(|it| seeds().map(|seed| (it.clone(), seed, None, false)));
        let cells = clean.filter(|_| self.sweep).into_iter().flat_map(|clean| explore::sweep(clean, loaded));
        let cells =
            cells.filter(|(cell, _)| is_wanted(cell.kind)).take(if self.quick { QUICK } else { usize::MAX });
        let random = clean.filter(|_| self.is_at_random()).into_iter();
        let random = random.flat_map(|clean| explore::combinations(clean, loaded, seeds(), is_wanted));
        let all = given
            .chain(cells.map(|(cell, profile)| (profile, self.seed, Some(cell), true)))
            .chain(random.map(|(seed, profile)| (profile, seed, None, true)));
        let planned = |(order, (profile, seed, cell, explored))| Planned {
            order,
            schedule: Schedule { profile, seed },
            cell,
            explored,
        };
        all.enumerate().map(planned).collect()
    }

    pub(super) fn keep_own_shard(&self, planned: &mut Vec<Planned>) {
        if let Some(shard) = self.shard {
            let shards =
                priority::shards(&Vec::from_iter(planned.iter().map(|it| &it.schedule.profile)), shard.count);
            planned.retain(|it| shards[it.order] + 1 == shard.index);
        }
    }
}
