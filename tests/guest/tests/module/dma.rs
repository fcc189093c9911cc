//! Mappings, their addresses, and data that really moves.

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use pindma_guest_tests::raw::xdma::{Engine, TO_CARD, TO_HOST};
use pindma_guest_tests::raw::{BOTH_WAYS, Memory, Request, page_size};
use pindma_guest_tests::*;
use pindma_sys::*;
use std::fs::{self, File};

pub const TESTS: &[Test] = tests![
    data_goes_to_the_card_and_back,
    a_rewritten_buffer_is_never_stale,
    physical_segments_agree_with_pagemap,
    bus_addresses_are_physical_only_without_an_iommu,
    huge_pages_make_long_segments,
    segments_stop_at_the_capacity,
    a_read_only_mapping_is_not_written,
    untouched_pages_are_not_the_zero_page,
    shared_memory_is_pinned_and_survives_fork,
    pins_are_counted_everywhere,
    wrong_memory_is_refused,
    memlock_is_enforced,
];

fn data_goes_to_the_card_and_back(board: &Board) -> Outcome {
    board.need_xdma()?;
    let faults = board.remote().counters().unwrap().dma_faults;
    Engine::new(board).round_trip(1);
    assert_eq!(board.remote().counters().unwrap().dma_faults, faults);
    Ok(())
}

fn a_rewritten_buffer_is_never_stale(board: &Board) -> Outcome {
    board.need_xdma()?;
    let engine = Engine::new(board);
    let (sent, received) = (Memory::new(64 << 10), Memory::new(64 << 10));
    let from = engine.node.bus_segments(&sent);
    let to = engine.node.bus_segments(&received);
    for version in 0..20 {
        sent.fill(version);
        engine.transfer(TO_CARD, &from);
        engine.transfer(TO_HOST, &to);
        assert!(received.holds(version));
    }
    Ok(())
}

fn pages_of(segments: &[pindma_segment]) -> Vec<u64> {
    for pair in segments.windows(2) {
        assert_ne!(
            pair[0].address + pair[0].length,
            pair[1].address,
            "unmerged"
        );
    }
    let pages = |s: &pindma_segment| (s.address..s.address + s.length).step_by(page_size());
    segments.iter().flat_map(pages).collect()
}

/// More pages than the module pins in one batch, in no physical order.
fn scattered() -> Memory {
    let memory = Memory::pages(2500);
    (0..2500).for_each(|page| memory.set(page * 7 % 2500 * page_size() / 8, 1));
    memory
}

fn physical_segments_agree_with_pagemap(board: &Board) -> Outcome {
    let (node, memory) = (board.claimed(), scattered());
    let handle = node.map(&memory).unwrap();
    let segments = node.segments(handle, PINDMA_SEGMENTS_PHYSICAL).unwrap();
    assert!(segments.len() > 1000);
    assert!(pages_of(&segments) == memory.physical_pages());
    Ok(())
}

fn bus_addresses_are_physical_only_without_an_iommu(board: &Board) -> Outcome {
    let (node, memory) = (board.claimed(), scattered());
    let bus = node.bus_segments(&memory);
    assert_eq!(pages_of(&bus) != memory.physical_pages(), board.has_iommu());
    if board.has_iommu() {
        assert_eq!(bus.len(), 1);
        assert_eq!(bus[0].length, memory.size() as u64);
    }
    Ok(())
}

fn huge_pages_make_long_segments(board: &Board) -> Outcome {
    let huge = page_size() * page_size() / 8;
    let (node, memory) = (board.claimed(), Memory::huge(3 * huge));
    let handle = node.map(&memory).unwrap();
    let got_huge = proc_field("/proc/self/smaps_rollup", "AnonHugePages") > 0;
    need(got_huge, "needs transparent huge pages")?;
    let segments = node.segments(handle, PINDMA_SEGMENTS_PHYSICAL).unwrap();
    assert!(segments.iter().any(|segment| segment.length >= huge as u64));
    assert!(pages_of(&segments) == memory.physical_pages());
    Ok(())
}

fn segments_stop_at_the_capacity(board: &Board) -> Outcome {
    let (node, memory) = (board.claimed(), scattered());
    let handle = node.map(&memory).unwrap();
    let all = node.segments(handle, PINDMA_SEGMENTS_PHYSICAL).unwrap();
    for capacity in [1, 2, all.len() - 1, all.len() + 1] {
        let mut list = vec![pindma_segment::default(); all.len() + 2];
        let reply = node.call(pindma_segments {
            flags: PINDMA_SEGMENTS_PHYSICAL,
            handle,
            segments: list.as_mut_ptr() as u64,
            capacity: capacity as u32,
            ..Request::new()
        });
        assert_eq!(reply.unwrap().out_total as usize, all.len());
        let (written, rest) = list.split_at(capacity.min(all.len()));
        assert!(all.starts_with(written));
        assert!(rest.iter().all(|segment| segment.length == 0));
    }
    Ok(())
}

fn a_read_only_mapping_is_not_written(board: &Board) -> Outcome {
    board.need_xdma()?;
    need(board.has_iommu(), "needs an IOMMU")?;
    let (engine, memory) = (Engine::new(board), Memory::pages(1));
    memory.guard();
    let size = memory.size() as u64;
    let handle = (engine.node).map_range(memory.address(), size, PINDMA_MAP_DEVICE_READS);
    let faults = board.remote().counters().unwrap().dma_faults;
    engine.transfer(TO_HOST, &engine.node.segments(handle.unwrap(), 0).unwrap());
    assert!(memory.is_intact());
    assert!(board.remote().counters().unwrap().dma_faults > faults);
    Ok(())
}

/// With a read pin, the write below would move the page away from the device.
fn untouched_pages_are_not_the_zero_page(board: &Board) -> Outcome {
    let (node, memory) = (board.claimed(), Memory::pages(2));
    let size = memory.size() as u64;
    let handle = node.map_range(memory.address(), size, PINDMA_MAP_DEVICE_READS);
    memory.fill(1);
    let segments = node.segments(handle.unwrap(), PINDMA_SEGMENTS_PHYSICAL);
    assert_eq!(pages_of(&segments.unwrap()), memory.physical_pages());
    Ok(())
}

/// Shared anonymous pages are what cuMemHostAlloc gives on a PC.
fn shared_memory_is_pinned_and_survives_fork(board: &Board) -> Outcome {
    board.need_xdma()?;
    let engine = Engine::new(board);
    let (sent, received) = (Memory::shared(64 << 10), Memory::new(64 << 10));
    let from = engine.node.bus_segments(&sent);
    let to = engine.node.bus_segments(&received);
    let _child = Child::holding(|| ());
    // Copy-on-write must leave the pinned pages with the parent.
    received.fill(2);
    sent.fill(3);
    engine.transfer(TO_CARD, &from);
    engine.transfer(TO_HOST, &to);
    assert!(received.holds(3));
    Ok(())
}

fn pins_are_counted_everywhere(board: &Board) -> Outcome {
    let (node, memory) = (board.claimed(), Memory::pages(5));
    let charged = || proc_field("/proc/self/status", "VmPin") * 1024;
    let before = (pinned_pages(), charged());
    let handle = node.map(&memory).unwrap();
    assert_eq!(pinned_pages() - before.0, 5);
    assert_eq!(charged() - before.1, memory.size() as i64);
    assert_eq!(board.number("pinned_bytes"), memory.size() as u64);
    assert_eq!(node.info().out_pinned_bytes, memory.size() as u64);

    node.unmap(handle).unwrap();
    assert_eq!((pinned_pages(), charged()), before);
    assert_eq!(board.number("pinned_bytes"), 0);
    Ok(())
}

fn wrong_memory_is_refused(board: &Board) -> Outcome {
    let (node, page) = (board.claimed(), page_size() as u64);
    let refused = |what: &str, address, pages| {
        let result = node.map_range(address, pages * page, BOTH_WAYS);
        assert_eq!(result, Err(Errno::EFAULT), "{what}");
    };
    refused("null", 0, 1);
    refused("the kernel's", 0xffff_8880_0000_0000, 1);
    let (bar, status) = (node.bar(board.engine_bar()).unwrap(), node.status());
    bar.read(0);
    refused("a BAR", bar.address(), 1);
    refused("the status page", status.address(), 1);

    // The bad page comes after a whole batch, which must be given back.
    let memory = Memory::pages(2100);
    let last = (memory.address() + 2099 * page) as *mut libc::c_void;
    for (what, protection) in [
        ("read-only", libc::PROT_READ),
        ("no access", libc::PROT_NONE),
    ] {
        // SAFETY: the page is ours, and is not touched again.
        assert_eq!(unsafe { libc::mprotect(last, page_size(), protection) }, 0);
        refused(what, memory.address(), 2100);
    }
    let gone = Memory::pages(1).address();
    refused("unmapped", gone, 1);

    let file = File::create_new("/dev/shm/short").unwrap();
    fs::remove_file("/dev/shm/short").unwrap();
    let past_the_end = memmap2::MmapOptions::new().len(page_size()).map_raw(&file);
    let past_the_end = past_the_end.unwrap();
    refused("past a file's end", past_the_end.as_ptr() as u64, 1);
    Ok(())
}

fn memlock_is_enforced(board: &Board) -> Outcome {
    let _admit = Parameter::set("allow_unconfined", "1");
    as_tester(|| {
        let limit = 8 * page_size() as u64;
        setrlimit(Resource::RLIMIT_MEMLOCK, limit, limit).unwrap();
        let node = board.claimed();
        let (six, three, two) = (Memory::pages(6), Memory::pages(3), Memory::pages(2));
        let handle = node.map(&six).unwrap();
        assert_eq!(node.map(&three), Err(Errno::EDQUOT));
        node.map(&two).unwrap();
        node.unmap(handle).unwrap();
        node.map(&three).unwrap();
    });
    in_child(|| {
        setrlimit(Resource::RLIMIT_MEMLOCK, 0, 0).unwrap();
        let with_cap_ipc_lock = board.claimed().map(&Memory::pages(1));
        with_cap_ipc_lock.unwrap();
    });
    Ok(())
}
