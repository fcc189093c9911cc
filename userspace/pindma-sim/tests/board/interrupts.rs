use crate::bench::*;
use pindma_sim::{IrqMode, Profile};
use std::sync::mpsc::Receiver;

/// The interrupts that the writes so far have caused.
fn delivered(bench: &Bench, interrupts: &Receiver<u32>) -> Vec<u32> {
    bench.read(0x2000);
    interrupts.try_iter().collect()
}

#[test]
fn a_latched_status_bit_sends_no_second_message() {
    let bench = Bench::new(Profile::K800);
    let interrupts = bench.listen(IrqMode::Msi(1));
    bench.write(0x2010, 2);
    bench.write(0x6020, 1 << 16);
    bench.write(C2H + IRQ_MASK, 4);
    bench.start(C2H, &[bench.to_host(0, DATA, 8, COMPLETED)]);
    let complete_one = || {
        bench.write(C2H + CREDITS, 1);
        bench.idle(C2H);
        delivered(&bench, &interrupts)
    };
    assert_eq!(complete_one(), [0]);
    assert_eq!(complete_one(), [0; 0]);
    assert_eq!(bench.read(0x2044), 2);
    bench.write(C2H + STATUS, 4);
    assert_eq!(complete_one(), [0]);
    assert_eq!(bench.board.counters().interrupts, 2);
}

#[test]
fn enabling_a_source_that_is_already_up_sends_its_vector() {
    let bench = Bench::new(Profile::Generic);
    let interrupts = bench.listen(IrqMode::Msix(32));
    bench.write(0x20a4, 9 << 8);
    bench.write(C2H + 0x100 + IRQ_MASK, 2);
    bench.run(C2H + 0x100, &[bench.to_host(0, DATA, 8, STOP)]);
    assert_eq!([bench.read(0x2044), bench.read(0x204c)], [0, 1 << 5]);
    assert_eq!(delivered(&bench, &interrupts), [0; 0]);
    bench.write(0x2014, 1 << 5);
    assert_eq!(delivered(&bench, &interrupts), [9]);
}

#[test]
fn a_message_waits_for_its_mask_and_for_bus_mastering() {
    let bench = Bench::new(Profile::Generic);
    let interrupts = bench.listen(IrqMode::Msix(32));
    bench.write(0x2084, 31 << 16);
    bench.write(0x2004, 1 << 6);
    bench.write(0x8000 + 31 * 16 + 12, 1);
    bench.write_user(0x08, 1 << 6);
    assert_eq!(bench.read(0x8fe0), 1 << 31);
    bench.board.set_bus_master(false);
    bench.write(0x8000 + 31 * 16 + 12, 0);
    assert_eq!(delivered(&bench, &interrupts), [0; 0]);
    bench.board.set_bus_master(true);
    assert_eq!(delivered(&bench, &interrupts), [31]);
}

#[test]
fn intx_is_a_level_and_is_masked_from_delivery() {
    let bench = Bench::new(Profile::Generic);
    let interrupts = bench.listen(IrqMode::Intx);
    bench.write(0x2004, 1);
    for register in [0x08, 0x0c, 0x08] {
        bench.write_user(register, 1);
    }
    assert_eq!(delivered(&bench, &interrupts), [0]);
    bench.host.unmask();
    assert_eq!(delivered(&bench, &interrupts), [0]);
    bench.write_user(0x0c, 1);
    assert_eq!(bench.read(0x2048), 0);
    bench.host.unmask();
    assert_eq!(delivered(&bench, &interrupts), [0; 0]);
}
