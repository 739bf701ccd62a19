//! Ledger entries as Prometheus metrics, for a report and for a running session.

mod family;
mod traffic;

pub use self::family::{Bounded, Families, OTHER, exposition};
pub use self::traffic::Traffic;
