//! The debug kernel's own verdicts, on everything that ran before.

use pindma_guest_tests::*;
use std::path::Path;
use std::time::Duration;

pub const TESTS: &[Test] = tests![are_still_on_and_found_nothing];

const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";

fn are_still_on_and_found_nothing(_: &Board) -> Outcome {
    need(Path::new(KMEMLEAK).exists(), "needs the debug kernel")?;
    assert_eq!(proc_field("/proc/lockdep_stats", "debug_locks"), 1);
    assert_eq!(read_text("/sys/kernel/debug/dma-api/disabled"), "N");
    assert_eq!(read_text("/sys/kernel/debug/dma-api/error_count"), "0");
    assert_eq!(
        read_text("/sys/kernel/debug/dma-api/dump")
            .matches("pindma")
            .count(),
        0
    );

    // An object is reported once it is 5 s old, and unchanged between two scans.
    std::thread::sleep(Duration::from_secs(6));
    (0..2).for_each(|_| write_text(KMEMLEAK, "scan"));
    let report = read_text(KMEMLEAK);
    assert!(report.is_empty(), "{report}");
    Ok(())
}
