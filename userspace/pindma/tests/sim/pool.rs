use pindma::sim::Profile;
use pindma::{Buffer, ErrorKind, Memory, Pool, Request};
use proptest::prelude::*;

use crate::support::*;

#[test]
fn live_buffers_never_overlap_and_all_memory_comes_back() {
    let step = (any::<bool>(), 0..25u32, 0..1000usize);
    proptest!(seeded(100), |(steps in prop::collection::vec(step, 1..120))| {
        let pool = Pool::new(Memory::Host, 1 << 32);
        let mut live: Vec<Buffer> = Vec::new();
        for (frees, power, extra) in steps {
            if frees && !live.is_empty() {
                live.swap_remove(extra % live.len());
            } else {
                let buffer = pool.alloc((1 << power) + extra).unwrap();
                let new = buffer.as_ptr_range();
                prop_assert_eq!((buffer.len(), new.start.addr() % 256), ((1 << power) + extra, 0));
                prop_assert!(live.iter().map(|old| old.as_ptr_range()).all(|old| old.end <= new.start || new.end <= old.start));
                live.push(buffer);
            }
            prop_assert_eq!(pool.usage().in_use, live.iter().map(|buffer| buffer.len().next_multiple_of(256)).sum::<usize>());
        }
        live.clear();
        pool.trim();
        prop_assert_eq!((pool.usage().reserved, pool.usage().chunks), (0, 0));
    });
}

#[test]
fn the_budget_is_named_when_it_is_hit_and_all_of_it_can_be_used() {
    let pool = Pool::new(Memory::Host, 20 << 20);
    let buffers: Vec<_> = (0..20).map(|_| pool.alloc(1 << 20).unwrap()).collect();
    let error = pool.alloc(1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(
        error.to_string().contains("budget of 20971520 bytes"),
        "{error}"
    );
    drop(buffers);
    // Neither of its two chunks is large enough, so they make way for one that is.
    assert_eq!(pool.alloc(20 << 20).unwrap().len(), 20 << 20);
}

#[test]
fn many_buffers_cost_one_mapping_and_outlive_their_pool() {
    let rig = Rig::new(Profile::K800, Bus::Scattered);
    let mut channel = rig.xdma.to_card(0).unwrap();
    let idle = rig.device.info().unwrap().pinned_bytes;
    let pool = Pool::new(Memory::Host, 1 << 20);
    pool.reserve(1 << 20).unwrap();
    let buffers: Vec<_> = (0..100).map(|_| pool.alloc(5000).unwrap()).collect();
    drop(pool);
    for (seed, mut buffer) in (0..).zip(buffers) {
        buffer.copy_from_slice(&noise(seed, 5000));
        let _kept = channel.transfer(buffer, Request::at(0)).unwrap();
        assert!(rig.card(0, 5000) == noise(seed, 5000));
        assert_eq!(rig.device.info().unwrap().pinned_bytes, idle + (1 << 20));
    }
    assert_eq!(rig.device.info().unwrap().pinned_bytes, idle);
}

/// Host pages that are never touched cost nothing, so this needs no 8 GiB.
#[test]
fn sixty_four_threads_with_every_size_reserve_under_a_tenth_extra() {
    let sizes = || (8..=26).map(|power| (1usize << power) + 64);
    let pool = Pool::new(Memory::Host, usize::MAX);
    let held: Vec<Vec<Buffer>> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..64)
            .map(|_| scope.spawn(|| sizes().map(|size| pool.alloc(size).unwrap()).collect()))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    let asked = held.iter().flatten().map(Buffer::len).sum::<usize>();
    assert!(
        pool.usage().reserved < asked + asked / 10,
        "{:?} for {asked}",
        pool.usage()
    );
}
