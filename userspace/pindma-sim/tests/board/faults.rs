use crate::bench::*;
use pindma_sim::{Config, FaultKind, IrqMode, Profile};
use std::time::{Duration, Instant};

fn with_fault(kind: FaultKind) -> Bench {
    let mut config = Config::new(Profile::Generic);
    config.faults.push(kind.into());
    let bench = Bench::with(config);
    // As a machine does at boot.
    bench.board.reset();
    bench.board.poke(0, &noise(4096));
    bench
}

fn start_reading(bench: &Bench) {
    bench.start(C2H, &[bench.to_host(0, DATA, 4096, STOP | COMPLETED)]);
}

#[test]
fn corrupt_inverts_one_byte() {
    let bench = with_fault(FaultKind::Corrupt);
    start_reading(&bench);
    bench.idle(C2H);
    let mut expected = noise(4096);
    expected[100] ^= 0xff;
    assert!(bench.load(DATA, 4096) == expected);
}

#[test]
fn a_stalled_channel_is_busy_until_run_falls() {
    let bench = with_fault(FaultKind::Stall);
    start_reading(&bench);
    pause();
    assert_eq!(bench.read(C2H + STATUS), BUSY);
    bench.write(C2H + CONTROL, 0);
    assert_eq!(bench.read(C2H + STATUS), 0);
    bench.board.clear();
    pause();
    assert_eq!(bench.board.counters().bytes_to_host, 0);
}

fn stuck_and_stopped() -> Bench {
    let bench = with_fault(FaultKind::Stuck);
    start_reading(&bench);
    bench.write(C2H + CONTROL, 0);
    pause();
    assert_eq!((bench.read(C2H + STATUS), bench.quad(DATA)), (BUSY, 0));
    bench
}

#[test]
fn a_stuck_channel_drains_to_its_old_addresses_when_freed() {
    let bench = stuck_and_stopped();
    bench.board.clear();
    bench.idle(C2H);
    assert!(bench.load(DATA, 4096) == noise(4096));
}

#[test]
fn a_reset_frees_a_stuck_channel_for_good() {
    let bench = stuck_and_stopped();
    bench.board.reset();
    assert_eq!((bench.read(C2H + STATUS), bench.quad(DATA)), (0, 0));
    start_reading(&bench);
    assert_eq!(bench.idle(C2H), 6);
}

#[test]
fn the_link_drops_in_the_first_transfer_and_comes_back_reset() {
    let bench = with_fault(FaultKind::LinkDown);
    assert_eq!(bench.read(0x2000), 0x1fc2_0006);
    start_reading(&bench);
    eventually(|| !bench.board.link_is_up());
    assert_eq!([bench.read(0x2000), bench.read_user(0)], [u32::MAX; 2]);
    pause();
    assert_eq!(
        (bench.writeback(C2H), bench.board.counters().bytes_to_host),
        (0, 1)
    );
    bench.board.clear();
    assert_eq!(
        [bench.read(C2H + CONTROL), bench.read(C2H + STATUS)],
        [0, 0]
    );
}

#[test]
fn a_lost_interrupt_leaves_the_request_up() {
    for mode in [IrqMode::Intx, IrqMode::Msi(1)] {
        let bench = with_fault(FaultKind::LostIrq);
        let interrupts = bench.listen(mode);
        bench.write(0x2004, 1);
        bench.write_user(0x08, 1);
        assert_eq!(bench.read(0x2040), 1);
        assert!(interrupts.try_recv().is_err());
    }
}

#[test]
fn a_storm_interrupts_without_cause() {
    for mode in [IrqMode::Intx, IrqMode::Msix(4)] {
        let bench = with_fault(FaultKind::IrqStorm);
        let interrupts = bench.listen(mode);
        for _ in 0..20 {
            assert_eq!(interrupts.recv_timeout(PATIENCE), Ok(0));
            bench.host.unmask();
        }
    }
}

#[test]
fn a_wild_count_shows_in_the_register_and_the_writeback() {
    let bench = with_fault(FaultKind::WildCount);
    start_reading(&bench);
    bench.idle(C2H);
    assert_eq!(
        [bench.read(C2H + COUNT), bench.writeback(C2H)],
        [0x40_0001; 2]
    );
}

#[test]
fn a_fetch_error_gives_no_writeback() {
    let bench = with_fault(FaultKind::FetchError);
    start_reading(&bench);
    assert_eq!((bench.idle(C2H), bench.writeback(C2H)), (0x8_0010, 0));
}

#[test]
fn a_slow_channel_takes_its_time() {
    let bench = with_fault(FaultKind::Slow);
    let start = Instant::now();
    assert_eq!(bench.run(C2H, &[bench.to_host(0, DATA, 800_000, STOP)]), 2);
    assert!(start.elapsed() >= Duration::from_millis(100));
}
