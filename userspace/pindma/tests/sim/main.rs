//! The crate against the emulated board, in process.

#![cfg(feature = "sim")]

mod faults;
mod memory;
mod streams;
mod support;
mod transfers;
