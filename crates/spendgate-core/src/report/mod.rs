//! Judged runs, as the JSON report holds them. Every other format is made from this.

mod case;
mod chaos;
mod comparison;
mod entry;
mod grid;
mod group;
mod ladder;
mod moved;
mod run;
mod summary;
mod trace;
mod whole;

pub use self::case::{CaseReport, CaseStatus};
pub use self::chaos::{Cell, ChaosReport, FaultCount, HOW_TO_ATTACH_TOOLS, LeftRun, Reaction};
pub use self::comparison::{Comparison, Standing};
pub use self::entry::{ContextParts, Entry};
pub use self::grid::{Column, Grid, GridRow};
pub use self::group::Group;
pub use self::ladder::{Ladder, Rung};
pub use self::run::{AgentTotals, ModelTotals, Next, RunReport, Sample, ToolTotals};
pub use self::summary::Table;
pub use self::trace::{OutcomeBasis, TraceEntry};
pub use self::whole::{Report, Shard, Skipped};
