//! Checked transfers on whatever a design offers, which the testing commands share.

pub mod interrupts;
mod lane;
mod trip;

pub use lane::{Lane, Route, together};
pub use trip::{Case, Layout, Trial};
