//! Counts what the fast path costs. The tests in the virtual machine use this file too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nix::libc;
use pindma::sim::Counters;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct CountingAllocator;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// What a number of rounds cost together.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub register_reads: u64,
    pub register_writes: u64,
    pub interrupts: u64,
    pub system_calls: u64,
    pub allocations: u64,
}

impl Cost {
    pub fn only_writes(register_writes: u64) -> Self {
        Self {
            register_writes,
            ..Self::default()
        }
    }
}

/// Runs `round` to warm up, then counts `rounds` more of it.
///
/// A wait that stalls for 100 ms probes the device, as it should. That is no steady state, so a
/// batch in which a loaded machine caused it is run again.
pub fn measure(
    rounds: u64,
    counters: impl Fn() -> Counters + Sync,
    mut round: impl FnMut() + Send,
) -> Cost {
    with_system_calls_counted(|system_calls| {
        round();
        for _ in 0..50 {
            let before = (counters(), system_calls.load(SeqCst), ALLOCATIONS.get());
            let steady = (0..rounds).all(|_| {
                let started = Instant::now();
                round();
                started.elapsed() < Duration::from_millis(100)
            });
            let (allocations, system_calls, after) =
                (ALLOCATIONS.get(), system_calls.load(SeqCst), counters());
            if steady {
                return Cost {
                    register_reads: after.register_reads - before.0.register_reads,
                    register_writes: after.register_writes - before.0.register_writes,
                    interrupts: after.interrupts - before.0.interrupts,
                    system_calls: system_calls - before.1,
                    allocations: allocations - before.2,
                };
            }
        }
        panic!("every batch had a round of over 100 ms");
    })
}

/// Runs `work` on a thread whose every system call but a clock read is reported to this one.
fn with_system_calls_counted<T: Send>(work: impl FnOnce(&AtomicU64) -> T + Send) -> T {
    let (count, listener) = (AtomicU64::new(0), AtomicI32::new(0));
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            listener.store(report_system_calls(), SeqCst);
            work(&count)
        });
        while listener.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        let listener = listener.load(SeqCst);
        assert!(listener > 0, "this kernel has no seccomp user notification");
        // SAFETY: the descriptor is new, and only this thread uses it.
        let _closer = unsafe { OwnedFd::from_raw_fd(listener) };
        while allow_next_call(listener, &count) {}
        worker.join().unwrap()
    })
}

fn report_system_calls() -> i32 {
    let step = |code: u32, jt, k| libc::sock_filter {
        code: code as u16,
        jt,
        jf: 0,
        k,
    };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(
            libc::BPF_JMP | libc::BPF_JEQ,
            1,
            libc::SYS_clock_gettime as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 4,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: both calls affect this thread alone, and `program` outlives the second.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &raw const program,
        ) as i32
    }
}

/// Returns `false` once the worker has exited.
fn allow_next_call(listener: i32, count: &AtomicU64) -> bool {
    const RECEIVE: u32 = 0xc050_2100;
    const SEND: u32 = 0xc018_2101;
    let mut ready = libc::pollfd {
        fd: listener,
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: each call gets its own struct, for which all zeros is a valid value.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        libc::poll(&raw mut ready, 1, -1);
        if ready.revents & libc::POLLIN != 0
            && libc::ioctl(listener, RECEIVE as _, &raw mut call) == 0
        {
            count.fetch_add(1, SeqCst);
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            let answer = libc::seccomp_notif_resp {
                id: call.id,
                val: 0,
                error: 0,
                flags,
            };
            libc::ioctl(listener, SEND as _, &raw const answer);
        }
    }
    ready.revents & libc::POLLHUP == 0
}
