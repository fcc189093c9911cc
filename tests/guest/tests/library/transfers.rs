//! Data, addresses and the fast path.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use memmap2::{MmapMut, MmapOptions};
use nix::sys::resource::{Resource, setrlimit};
use pindma::engine::Access;
use pindma::{Buffer, ErrorKind, Request, Segment, Wait, WaitMode};
use pindma_guest_tests::raw::page_size;
use pindma_guest_tests::*;
use pindma_sim::FaultKind;

use crate::cost::{Cost, measure};
use crate::support::*;

pub const TESTS: &[Test] = tests![
    a_polled_transfer_costs_one_write,
    awkward_offsets_and_lengths_leave_guards_intact,
    a_fragmented_buffer_arrives,
    physical_addresses_agree_with_pagemap_and_bus_addresses_with_the_iommu,
    memory_that_cannot_be_pinned_is_explained,
    the_memlock_limit_is_named_with_its_amounts,
    a_stall_times_out_and_the_next_transfer_works,
];

fn a_polled_transfer_costs_one_write(board: &Board) -> Outcome {
    const ROUNDS: u64 = 5;
    let (xdma, remote) = (open_with(board, WaitMode::Poll, |_| {}), board.remote());
    let counters = || remote.counters().unwrap();
    for pages in [1, 1023] {
        for mut channel in [xdma.to_card(0).unwrap(), xdma.from_card(0).unwrap()] {
            let mut buffer = fragmented(pages * 4096);
            let pieces = xdma.claim().map(&mut buffer, Access::Both).unwrap().len();
            assert!(
                board.has_iommu() || pieces * page_size() > pages * 2048,
                "only {pieces} pieces"
            );
            let mut buffer = Some(buffer);
            let round = || {
                buffer = Some(
                    channel
                        .transfer(buffer.take().unwrap(), Request::at(0))
                        .unwrap()
                        .buffer,
                )
            };
            assert_eq!(
                measure(ROUNDS, counters, round),
                Cost::only_writes(ROUNDS),
                "{pieces} pieces"
            );
        }
    }
    Ok(())
}

fn awkward_offsets_and_lengths_leave_guards_intact(board: &Board) -> Outcome {
    let xdma = open(board);
    for offset in [0, 1, 256, 4095] {
        for len in [1, 4097, 65537] {
            let mut memory = MmapMut::map_anon(80_000).unwrap();
            memory.fill(0xee);
            // SAFETY: `memory` is left alone until the buffer is dropped.
            let buffer = unsafe { Buffer::from_raw(memory.as_mut_ptr().add(offset), len) }.unwrap();
            drop(round_trip(&xdma, buffer, (offset + len) as u64));
            assert!(
                memory[..offset]
                    .iter()
                    .chain(&memory[offset + len..])
                    .all(|&byte| byte == 0xee)
            );
        }
    }
    Ok(())
}

fn a_fragmented_buffer_arrives(board: &Board) -> Outcome {
    let faults = board.remote().counters().unwrap().dma_faults;
    round_trip(&open(board), fragmented(32 << 20), 7);
    assert_eq!(board.remote().counters().unwrap().dma_faults, faults);
    Ok(())
}

fn page_addresses<A: Copy>(segments: &[Segment<A>], number: fn(A) -> u64) -> Vec<u64> {
    segments
        .iter()
        .flat_map(|segment| {
            (number(segment.address)..)
                .step_by(page_size())
                .take(segment.len / page_size())
        })
        .collect()
}

fn physical_addresses_agree_with_pagemap_and_bus_addresses_with_the_iommu(
    board: &Board,
) -> Outcome {
    let (xdma, page) = (open(board), page_size());
    let mut buffer = fragmented(64 * page);
    let physical = page_addresses(
        &xdma.claim().physical_segments(&mut buffer).unwrap(),
        pindma::PhysicalAddress::get,
    );
    let bus = page_addresses(
        &xdma.claim().map(&mut buffer, Access::Both).unwrap(),
        pindma::BusAddress::get,
    );
    let mut entries = [[0; 8]; 64];
    File::open("/proc/self/pagemap")
        .unwrap()
        .read_exact_at(
            entries.as_flattened_mut(),
            (buffer.as_ptr().addr() / page * 8) as u64,
        )
        .unwrap();
    assert_eq!(
        physical,
        entries.map(|entry| (u64::from_le_bytes(entry) & ((1 << 55) - 1)) * page as u64)
    );
    assert_eq!(bus == physical, !board.has_iommu());
    round_trip(&xdma, buffer, 1);
    Ok(())
}

fn memory_that_cannot_be_pinned_is_explained(board: &Board) -> Outcome {
    let xdma = open(board);
    let bar = File::options()
        .read(true)
        .write(true)
        .open(board.node_path())
        .unwrap();
    need(
        pindma::Device::open(&board.address)
            .unwrap()
            .info()
            .unwrap()
            .bars[0]
            .mappable,
        "BAR0 is less than a page",
    )?;
    let registers = MmapOptions::new()
        .offset(1 << 40)
        .len(page_size())
        .map_raw(&bar)
        .unwrap();
    // SAFETY: the transfer is refused, so the bytes are never touched.
    let buffer = unsafe { Buffer::from_raw(registers.as_mut_ptr(), page_size()) }.unwrap();
    let refusal = xdma
        .from_card(0)
        .unwrap()
        .transfer(buffer, Request::at(0))
        .unwrap_err();
    assert_eq!(refusal.error.kind(), ErrorKind::InvalidInput);
    assert!(
        ["device memory", "cudaHostAlloc"]
            .iter()
            .all(|words| refusal.to_string().contains(words)),
        "{refusal}"
    );
    Ok(())
}

fn the_memlock_limit_is_named_with_its_amounts(board: &Board) -> Outcome {
    let _unconfined = Parameter::set("allow_unconfined", "1");
    as_tester(|| {
        setrlimit(Resource::RLIMIT_MEMLOCK, 64 << 10, 64 << 10).unwrap();
        let xdma = open(board);
        let mut channel = xdma.to_card(0).unwrap();
        let pinned = board.number("pinned_bytes");
        let refusal = channel.transfer(host(1 << 20), Request::at(0)).unwrap_err();
        assert_eq!(
            (refusal.error.kind(), board.number("pinned_bytes")),
            (ErrorKind::OutOfMemory, pinned)
        );
        let needed = format!("{} KiB are needed", 1024 + pinned / 1024);
        assert!(
            ["is 64 KiB", &needed, "ulimit -l"]
                .iter()
                .all(|words| refusal.to_string().contains(words)),
            "{refusal}"
        );
        channel.transfer(host(100), Request::at(0)).unwrap();
    });
    Ok(())
}

fn a_stall_times_out_and_the_next_transfer_works(board: &Board) -> Outcome {
    let xdma = open(board);
    let mut channel = xdma.from_card(0).unwrap();
    channel.set_wait(Wait::new(WaitMode::Interrupt).timeout(Duration::from_millis(100)));
    board.remote().inject(FaultKind::Stall).unwrap();
    let failure = channel.transfer(host(1 << 20), Request::at(0)).unwrap_err();
    assert_eq!(failure.error.kind(), ErrorKind::Timeout, "{failure}");
    board.remote().clear().unwrap();
    drop(channel);
    round_trip(&xdma, failure.buffer.unwrap(), 2);
    Ok(())
}
