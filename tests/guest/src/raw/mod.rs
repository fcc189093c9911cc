//! The module's interface with nothing on top, so that its tests do not depend on the crate.

mod loss;
mod memory;
mod node;
mod rng;
pub mod step;
pub mod xdma;

pub use loss::survive_loss;
pub use memory::{Memory, page_size};
pub use node::{BOTH_WAYS, Bar, Node, Request, StatusPage, bar_offset};
pub use rng::Rng;
