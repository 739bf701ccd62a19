//! What a run may do, and what it is held to.

mod baseline;
mod breaker;
mod case;
mod check;
mod context;
mod figures;
mod finding;
mod forecast;
mod limit;
mod mode;
mod run;
mod scenario;
mod settings;
mod simulated;
mod tools;
mod workflow;

pub use self::baseline::{Baseline, Samples};
pub use self::breaker::{Breaker, Caps, Spend};
pub(crate) use self::case::{ACCEPTED, HeldTo};
pub use self::case::{CaseBaseline, OUTSIDE, Selection, StoredCase, Suite, case_name, fits_case, is_shared};
pub use self::check::Check;
pub use self::context::{ContextRules, StressSettings, Tokens};
pub use self::figures::Figures;
pub use self::finding::{Finding, Severity, Verdict};
pub use self::forecast::Forecast;
pub use self::limit::{Limit, Limits};
pub(crate) use self::mode::Mode;
pub use self::mode::Purpose;
pub use self::run::{CaseRun, Ending, Escapes, FileFate, Outcome, Run, SuiteRun};
pub use self::scenario::{Command, Rules, Scenario, Service, Setting};
pub use self::settings::{McpUpstream, Settings, Upstream};
pub use self::tools::ToolRules;
pub(crate) use self::tools::fits_tool;
pub use self::workflow::Workflow;
pub(crate) use self::workflow::{CallPattern, Count, Target};
