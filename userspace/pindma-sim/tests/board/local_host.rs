use crate::bench::pause;
use pindma_sim::{Access, Host, LocalHost, Mapping};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

const MEMORY: usize = 0x7000_0000_0000;

fn map(host: &LocalHost, address: usize, len: usize, writes: bool) -> std::io::Result<Mapping> {
    // SAFETY: there is no board, and these tests only compare the pointers that they get back.
    unsafe { host.map(address as *mut u8, len, true, writes) }
}

fn translate(host: &LocalHost, bus: u64, access: Access) -> Option<(usize, usize)> {
    let mut found = None;
    host.dma(bus, usize::MAX, access, &mut |at, len| {
        found = Some((at.addr(), len))
    });
    found
}

#[test]
fn segments_lead_back_to_their_memory_and_to_nothing_beside_it() {
    for (scattered, pieces) in [(false, 1), (true, 4)] {
        let host = LocalHost::new();
        host.set_scattered(scattered);
        let mapping = map(&host, MEMORY + 4095, 10_000, true).unwrap();
        assert_eq!(mapping.segments.len(), pieces);
        let mut memory = MEMORY + 4095;
        for (bus, len) in mapping.segments {
            assert!((1 << 32..1 << 44).contains(&bus));
            assert_eq!(
                translate(&host, bus, Access::Write),
                Some((memory, len as usize))
            );
            assert_eq!(translate(&host, bus - 1, Access::Read), None);
            assert_eq!(translate(&host, bus + len, Access::Read), None);
            memory += len as usize;
        }
        assert_eq!(memory, MEMORY + 4095 + 10_000);
    }
}

#[test]
fn permissions_hold_and_a_stale_address_faults() {
    let host = LocalHost::new();
    let first = map(&host, MEMORY, 4096, false).unwrap();
    let bus = first.segments[0].0;
    assert!(translate(&host, bus, Access::Read).is_some());
    assert_eq!(translate(&host, bus, Access::Write), None);
    assert!(host.unmap(first.handle));
    map(&host, MEMORY, 4096, true).unwrap();
    assert!(!host.unmap(first.handle));
    assert_eq!(translate(&host, bus, Access::Read), None);
}

#[test]
fn a_32_bit_space_fills_up_and_is_reused() {
    let host = LocalHost::new();
    host.set_address_bits(32);
    let mappings = [(); 3].map(|()| map(&host, MEMORY, 1 << 30, true).unwrap());
    assert!(
        mappings
            .iter()
            .all(|it| it.segments[0].0 + (1 << 30) <= 1 << 32)
    );
    assert!(map(&host, MEMORY, 1 << 30, true).is_err());
    host.unmap(mappings[1].handle);
    assert_eq!(
        map(&host, MEMORY, 1 << 30, true).unwrap().segments,
        mappings[1].segments
    );
    assert!(map(&host, MEMORY, 0, true).is_err());
}

#[test]
fn unmap_waits_for_dma_in_flight() {
    let host = LocalHost::new();
    let mapping = map(&host, MEMORY, 4096, true).unwrap();
    let (started, wait_for_start) = mpsc::channel();
    let finished = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            host.dma(mapping.segments[0].0, 1, Access::Write, &mut |_, _| {
                started.send(()).unwrap();
                pause();
                finished.store(true, Ordering::Relaxed);
            });
        });
        wait_for_start.recv().unwrap();
        host.unmap(mapping.handle);
        assert!(finished.load(Ordering::Relaxed));
    });
}
