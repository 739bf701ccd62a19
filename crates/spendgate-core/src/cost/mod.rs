//! From records to tokens and dollars.

pub mod cache;
mod causes;
mod estimate;
mod learning;
mod metrics;
mod own_price;
mod price;

pub use self::causes::Cause;
pub(crate) use self::causes::Parts;
pub use self::estimate::Estimator;
pub use self::metrics::{Metric, Metrics, Pricing};
pub(crate) use self::metrics::{Priced, tool_calls};
pub use self::own_price::OwnPrice;
pub(crate) use self::price::is_listed;
pub use self::price::{PriceBook, PriceRow};
