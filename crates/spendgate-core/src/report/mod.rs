//! Judged runs, as the JSON report holds them. Every other format is made from this.

mod case;
mod chaos;
mod comparison;
mod entry;
mod excerpt;
mod grid;
mod group;
mod history;
mod ladder;
#[cfg(feature = "prometheus")]
pub mod prometheus;
mod run;
mod run_ext;
mod site;
mod spending;
mod summary;
mod trace;
mod whole;
mod whole_ext;

pub use self::case::{CaseReport, CaseReportExt, CaseStatus};
pub use self::chaos::{
    Cell, CellExt, ChaosReport, FaultCount, HOW_TO_ATTACH_TOOLS, LeftRun, LeftRunExt, Reaction,
};
pub use self::comparison::{Comparison, ComparisonExt, Standing};
pub use self::entry::{ContextParts, Entry, EntryExt, Omitted};
pub use self::excerpt::abridged;
pub use self::grid::{Column, Grid, GridRow};
pub use self::group::Group;
pub use self::history::{Committed, History, HistoryExt, Revision};
pub use self::ladder::{Ladder, LadderExt, Rung, RungExt};
pub use self::run::{AgentTotals, ModelTotals, Next, NextExt, RunReport, Sample, ToolTotals};
pub use self::run_ext::{Badness, RunReportExt};
pub use self::site::{PartTotals, SiteTotals};
pub use self::spending::{SavingExt, SiteTotalsExt};
pub use self::summary::{Changes, Conversation, Table};
pub use self::trace::{OutcomeBasis, TraceEntry};
pub use self::whole::{Report, Shard, ShardExt, Skipped, SkippedExt};
pub use self::whole_ext::ReportExt;
