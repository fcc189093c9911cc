//! An emulated PCIe board built around the Xilinx XDMA core.
//!
//! A [`Board`] has registers, card memory and its own thread, and reaches memory and raises
//! interrupts through a [`Host`]. [`LocalHost`] is the host for use inside one process.
//! `docs/emulated-board.md` lists the profiles, faults and user registers.
//!
//! ```
//! use pindma_sim::{Board, Config, LocalHost, Profile, XDMA_BAR};
//! use std::sync::Arc;
//!
//! let board = Board::new(Config::new(Profile::K800), Arc::new(LocalHost::new()))?;
//! assert_eq!(board.read32(XDMA_BAR, 0x2000), 0x1fc2_0006);
//! # Ok::<(), std::io::Error>(())
//! ```

mod board;
mod card;
mod config;
mod design;
mod device;
mod fault;
mod host;
mod local;
mod remote;
#[cfg(feature = "server")]
mod server;
mod time;
mod xdma;

pub use board::{Board, Counters, USER_BAR, XDMA_BAR};
pub use config::{Config, Identity, IrqKind, IrqMode, LinkRate, ParseError, Profile};
pub use fault::{Fault, FaultKind};
pub use host::{Access, Host};
pub use local::{LocalHost, Mapping};
pub use remote::{EMULATION_MARKER, Remote};
#[cfg(feature = "server")]
pub use server::Server;
