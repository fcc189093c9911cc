//! What goes to standard error: warnings and progress.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use log::{LevelFilter, Log, Metadata, Record};

/// Unlike `eprintln!`, it does not panic when nobody is reading.
pub fn complain(message: impl Display) {
    let _ = writeln!(io::stderr(), "pindma: {message}");
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        complain(record.args());
    }

    fn flush(&self) {}
}

pub fn start_log(verbose: bool) {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(match verbose {
            true => LevelFilter::Debug,
            false => LevelFilter::Warn,
        });
    }
}

/// A count of bytes, drawn only on a terminal and gone when it is dropped.
pub fn progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            "{bar:24} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec} {msg}",
        ),
        None => (
            ProgressBar::no_length(),
            "{elapsed_precise} {decimal_bytes}, {decimal_bytes_per_sec} {msg}",
        ),
    };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar.with_finish(ProgressFinish::AndClear)
}
