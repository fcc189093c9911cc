//! The command as a user runs it, against the emulated board in process.

mod board_files;
mod capture;
mod files;
mod play;
mod registers;
mod reports;
mod selftest;
mod support;
