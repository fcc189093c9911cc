//! SIGKILL in mid-DMA. The freed pages are taken over, and watched while the next owner claims.

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use pindma_guest_tests::raw::xdma::{self, Engine, TO_HOST};
use pindma_guest_tests::raw::{Memory, Rng, page_size};
use pindma_guest_tests::*;
use pindma_sim::FaultKind;
use pindma_sys::*;
use std::io::{Read, Write};
use std::thread::sleep;
use std::time::Duration;

pub const TESTS: &[Test] = tests![freed_pages_are_never_written];

const VICTIM_PAGES: usize = 16;
/// In every round that is a multiple of this, the engine sticks just before the kill.
const STUCK_EVERY: u64 = 50;
/// Time for a slowed engine to write several pages.
const WATCH: Duration = Duration::from_millis(10);

fn run_on(cpus: &[usize]) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu).unwrap());
    sched_setaffinity(Pid::from_raw(0), &set).unwrap();
}

/// A process that streams for ever, and the physical addresses that it streams into.
fn start_victim(board: &Board) -> (Child, Vec<u64>) {
    let mut child = Child::spawn(|parent| {
        let (engine, memory) = (Engine::new(board), Memory::pages(VICTIM_PAGES));
        // Pages that pinning faults in would come from a pool that `take_over` never draws on.
        memory.guard();
        let segments = engine.node.bus_segments(&memory);
        engine.start(TO_HOST, &segments, true);
        engine.await_progress();
        let frames = memory.physical_pages();
        let bytes: Vec<u8> = frames.iter().flat_map(|at| at.to_ne_bytes()).collect();
        parent.write_all(&bytes).unwrap();
        // Be in the module, or in a register access, when the signal comes.
        let spare = Memory::pages(1);
        loop {
            let handle = engine.node.map(&spare).unwrap();
            engine.bar.read(xdma::IDENTIFIER);
            engine.node.unmap(handle).unwrap();
        }
    });
    let mut frames = [[0; 8]; VICTIM_PAGES];
    child.socket.read_exact(frames.as_flattened_mut()).unwrap();
    (child, frames.map(u64::from_ne_bytes).to_vec())
}

/// Allocates until it holds all of `frames`, or gives up. Returns how many it holds.
fn take_over(frames: &[u64], held: &mut Vec<Memory>) -> usize {
    let mut taken = 0;
    // Freed pages wait in a list of the CPU that freed them.
    for cpu in [0, 1].repeat(12) {
        run_on(&[cpu]);
        let memory = Memory::pages(64);
        memory.guard();
        let pages = memory.physical_pages();
        taken += pages.iter().filter(|page| frames.contains(page)).count();
        held.push(memory);
        if taken == frames.len() {
            break;
        }
    }
    run_on(&[0, 1]);
    taken
}

/// Returns how many of the victim's pages were watched.
fn round(board: &Board, rng: &mut Rng, sticks: bool) -> usize {
    let remote = board.remote();
    remote.inject(FaultKind::Slow).unwrap();
    let (victim, frames) = start_victim(board);
    sleep(Duration::from_micros(rng.below(5000)));
    if sticks {
        remote.inject(FaultKind::Stuck).unwrap();
    }
    victim.kill();

    let mut held = Vec::new();
    let taken = take_over(&frames, &mut held);
    let parked = board.number("parked_bytes");
    remote.clear().unwrap();
    // The harshest next owner: it stops nothing, and turns bus mastering on regardless.
    let next = board.open();
    next.claim(&[], PINDMA_CLAIM_TAKE_OVER).unwrap();
    sleep(WATCH);
    let intact = held.iter().all(Memory::is_intact);
    assert!(intact, "the device wrote to freed memory");

    if sticks {
        assert!(taken == 0 && parked >= (VICTIM_PAGES * page_size()) as u64);
    } else {
        assert_eq!(parked, 0);
    }
    assert_eq!(board.number("parked_bytes"), 0);
    taken
}

fn freed_pages_are_never_written(board: &Board) -> Outcome {
    board.need_xdma()?;
    need(!board.has_iommu(), "an IOMMU would hide a stray write")?;
    let (kills, mut rng) = (crate::count("PINDMA_KILLS", 1000), Rng(1));
    let (mut watched_kills, mut watched_pages, mut parkings) = (0, 0, 0);
    let mut number = 0;
    // A kill counts only if some of its pages were provably taken over.
    while watched_kills < kills {
        number += 1;
        assert!(number <= 2 * kills, "the freed pages could not be had");
        let sticks = number % STUCK_EVERY == 0;
        let taken = round(board, &mut rng, sticks);
        watched_kills += u64::from(taken > 0);
        watched_pages += taken;
        parkings += u64::from(sticks);
    }
    print!("{number} kills, {parkings} parked, {watched_pages} freed pages watched: ");
    Engine::new(board).round_trip(1);
    Ok(())
}
