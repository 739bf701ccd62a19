//! The layers that do one thing each. They are sessions underneath, and run the same stages.

mod budget;
mod chaos;
mod stacking;

pub use self::budget::{BudgetLayer, BudgetService};
pub use self::chaos::{ChaosLayer, ChaosService};
