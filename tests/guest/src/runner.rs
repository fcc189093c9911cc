//! Runs tests, and makes each of them a test for leaks too.

use crate::Board;
use crate::leaks::Baseline;
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::panic::{self, AssertUnwindSafe};

/// Why a test cannot run on this machine. It is reported as ignored, never as passed.
#[derive(Debug)]
pub struct Skip(pub &'static str);

/// What a test returns unless it panics.
pub type Outcome = Result<(), Skip>;

/// A test's name and function. The function gets the first board.
pub type Test = (&'static str, fn(&Board) -> Outcome);

/// Skips the test, by `?`, unless `condition` holds.
pub fn need(condition: bool, reason: &'static str) -> Outcome {
    if condition { Ok(()) } else { Err(Skip(reason)) }
}

/// Lists test functions, each named by its path within the target.
#[macro_export]
macro_rules! tests {
    ($($test:path),* $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*]
    };
}

/// Runs the tests that the command line selects, and exits.
pub fn run(tests: &[Test]) -> ! {
    let mut arguments = Arguments::from_args();
    // Tests share the boards, and fork.
    arguments.test_threads = Some(1);
    let trials = tests.iter().map(|&(path, test)| {
        let (_target, name) = path.split_once("::").unwrap_or(("", path));
        Trial::ignorable_test(name, move || run_one(test))
    });
    libtest_mimic::run(&arguments, trials.collect()).exit()
}

fn run_one(test: fn(&Board) -> Outcome) -> Result<Completion, Failed> {
    let boards = Board::all();
    let board = boards.first().ok_or("no device is bound to pindma")?;
    let baseline = Baseline::take();
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| test(board)));

    boards.iter().for_each(Board::recover);
    let outcome = outcome.map_err(|_| "panicked: see above")?;
    baseline.check(&boards)?;
    Ok(match outcome {
        Ok(()) => Completion::Completed,
        Err(Skip(reason)) => Completion::ignored_with(reason),
    })
}
