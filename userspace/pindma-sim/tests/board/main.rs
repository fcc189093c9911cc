//! The model, driven through its registers. No test depends on how fast the machine is.

mod bench;
mod camera;
mod faults;
mod interrupts;
mod local_host;
mod registers;
#[cfg(feature = "server")]
mod server;
mod streams;
mod transfers;
