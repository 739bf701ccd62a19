//! What differs from the undisturbed run after a fault.

pub(super) mod history;
pub(super) mod replies;
pub(super) mod waste;
