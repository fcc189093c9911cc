//! The debug kernel's own verdicts, on everything that ran before.

use pindma_guest_tests::*;
use std::path::Path;
use std::time::Duration;

pub const TESTS: &[Test] = tests![
    lockdep_is_still_on,
    dma_debugging_found_nothing,
    kmemleak_finds_nothing,
];

const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";

fn need_debug_kernel() -> Outcome {
    need(
        Path::new("/proc/lockdep_stats").exists(),
        "needs the debug kernel",
    )
}

fn lockdep_is_still_on(_: &Board) -> Outcome {
    need_debug_kernel()?;
    assert_eq!(proc_field("/proc/lockdep_stats", "debug_locks"), 1);
    Ok(())
}

fn dma_debugging_found_nothing(_: &Board) -> Outcome {
    need_debug_kernel()?;
    let file = |name| read_text(format!("/sys/kernel/debug/dma-api/{name}"));
    assert_eq!(file("disabled"), "N");
    assert_eq!(file("error_count"), "0");
    assert!(!file("dump").contains("pindma"));
    Ok(())
}

fn kmemleak_finds_nothing(_: &Board) -> Outcome {
    need_debug_kernel()?;
    // An object is reported once it is 5 s old, and unchanged between two scans.
    std::thread::sleep(Duration::from_secs(6));
    (0..2).for_each(|_| write_text(KMEMLEAK, "scan"));
    let report = read_text(KMEMLEAK);
    assert!(report.is_empty(), "{report}");
    Ok(())
}
