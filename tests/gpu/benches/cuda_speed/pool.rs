//! The pool against CUDA's own allocator.

use std::hint::black_box;
use std::time::{Duration, Instant};

use pindma::{Buffer, Pool};
use pindma_gpu_tests::*;

use crate::percentile;

/// The median time of one call, from 21 batches.
fn median(batch: u32, mut call: impl FnMut() -> Outcome) -> Outcome<f64> {
    let mut time_batch = || {
        let started = Instant::now();
        (0..batch)
            .try_for_each(|_| call())
            .map(|()| started.elapsed())
    };
    let mut times: Vec<Duration> = (0..21).map(|_| time_batch()).collect::<Outcome<_>>()?;
    Ok(percentile(&mut times, 50) / f64::from(batch))
}

pub fn speed(gpu: &Gpu) -> Outcome {
    gpu.context.bind_to_thread()?;
    let pool = Pool::new(gpu.memory(), 1 << 30);
    // A pool in use has holes in it.
    let mut live = (1..=2000)
        .map(|index| pool.alloc(index * 100))
        .collect::<Result<Vec<_>, _>>()?;
    live.retain(|buffer| buffer.len() % 200 == 0);
    for len in [4 << 10, 1 << 20, 16 << 20] {
        let ours = median(10_000, || {
            Ok(pool.alloc(len).map(|buffer| drop(black_box(buffer)))?)
        })?;
        let cuda = median(5, || HostAlloc::new(len, 0).map(drop))?;
        println!(
            "allocate and free {len} bytes: pool {:.0} ns, cuMemHostAlloc {cuda:.0} us ({:.0} times)",
            ours * 1e3,
            cuda / ours
        );
    }
    Ok(())
}

fn resident_bytes() -> Outcome<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    Ok(kib.ok_or("no VmRSS")?.parse::<usize>()? << 10)
}

/// Allocates one buffer of each size, and has this context's GPU write its number all over each.
fn hold_every_size(pool: &Pool, gpu: &Gpu, thread: u64) -> Outcome<Vec<Buffer>> {
    let fill = |power: u64| {
        let lent = pool.alloc((1 << power) + 64)?.on_gpu(&gpu.stream)?;
        gpu.fill(lent.pointer(), lent.len(), thread << 8 | power)?;
        Ok(lent.wait()?)
    };
    (8..=26).map(fill).collect()
}

pub fn many_threads(gpu: &Gpu) -> Outcome {
    let others = [
        gpu.second_context()?,
        gpu.second_context()?,
        gpu.second_context()?,
    ];
    let contexts = [gpu, &others[0], &others[1], &others[2]];
    let (pool, resident, started) = (
        &Pool::new(gpu.memory(), 16 << 30),
        resident_bytes()?,
        Instant::now(),
    );
    let held = std::thread::scope(|scope| {
        let spawn = |thread| {
            scope.spawn(move || hold_every_size(pool, contexts[thread as usize % 4], thread))
        };
        let threads: Vec<_> = (0..64).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no panic"))
            .collect::<Outcome<Vec<_>>>()
    })?;
    let (elapsed, grown, usage) = (
        started.elapsed(),
        resident_bytes()? - resident,
        pool.usage(),
    );
    for (thread, buffers) in (0u64..).zip(&held) {
        for (power, buffer) in (8..).zip(buffers) {
            let mut words = (0..).zip(buffer.as_chunks::<8>().0);
            assert!(
                words.all(|(index, word)| u64::from_le_bytes(*word)
                    == (thread << 8 | power) << 32 | index)
            );
        }
    }
    let asked = held.iter().flatten().map(Buffer::len).sum::<usize>();
    let excess = |bytes: usize| 100.0 * (bytes as f64 / asked as f64 - 1.0);
    println!(
        "64 threads, 4 contexts, {} MiB asked for: {:+.1}% pinned in {} chunks, {:+.1}% resident, in {elapsed:.1?}",
        asked >> 20,
        excess(usage.reserved),
        usage.chunks,
        excess(grown)
    );
    Ok(())
}
