//! Threads that race each other, and the loss of their device.

use nix::errno::Errno::{self, *};
use nix::sys::eventfd::EventFd;
use pindma_guest_tests::raw::{Memory, Node, Rng, step, xdma};
use pindma_guest_tests::*;
use pindma_sys::*;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

pub const TESTS: &[Test] = tests![
    map_unmap_release_and_close,
    use_against_unbind_and_reset,
    loss_is_reported_before_a_slow_stop_ends,
    a_caller_behind_a_slow_stop_can_be_killed,
];

/// What the threads fight over: one file, which any of them may replace.
struct Arena<'a> {
    board: &'a Board,
    path: std::path::PathBuf,
    node: Mutex<Arc<Node>>,
    handle: AtomicU64,
    unmapped: AtomicU64,
    done: AtomicBool,
}

impl Arena<'_> {
    fn act(&self, rng: &mut Rng) -> nix::Result<()> {
        let node = self.node.lock().unwrap().clone();
        let handle = self.handle.load(Relaxed);
        match rng.below(16) {
            0 => *self.node.lock().unwrap() = Arc::new(Node::open(&self.path)?),
            1 => assert!(!node.release()?, "an idle engine was parked"),
            2..=4 => xdma::claim(&node, 0, 64)?,
            5..=7 => self.handle.store(node.map(&Memory::pages(3))?, Relaxed),
            8..=10 => {
                node.unmap(handle)?;
                self.unmapped.fetch_add(1, Relaxed);
            }
            11 => _ = node.segments(handle, 0)?,
            12 => _ = node.set_irqs(1 << rng.below(2), 1, &[&EventFd::new()?])?,
            13 => node.ack()?,
            14 => _ = node.read(xdma::BAR, xdma::IDENTIFIER)?,
            _ => {
                let (status, bar) = (node.status_page()?, node.bar(xdma::BAR)?);
                let value = bar.read(xdma::IDENTIFIER);
                assert!(value == xdma::IDENTIFIER_VALUE || value == 0, "{value:#x}");
                let lost = status.read().loss != PINDMA_LOSS_NONE;
                assert!(!lost || bar.read(xdma::IDENTIFIER) == 0);
            }
        }
        Ok(())
    }

    /// Runs four threads until `meanwhile` returns.
    fn race(board: &Board, expected: &[Errno], meanwhile: impl FnOnce(&Arena)) -> Outcome {
        board.need_xdma()?;
        let arena = &Arena {
            board,
            path: board.node_path(),
            node: Mutex::new(Arc::new(board.open())),
            handle: 0.into(),
            unmapped: 0.into(),
            done: false.into(),
        };
        thread::scope(|scope| {
            let _stop = SetOnDrop(&arena.done);
            for mut rng in [1, 2, 3, 4].map(Rng) {
                scope.spawn(move || {
                    while !arena.done.load(Relaxed) {
                        if let Err(errno) = arena.act(&mut rng) {
                            assert!(expected.contains(&errno), "{errno}");
                        }
                    }
                });
            }
            meanwhile(arena);
        });
        Ok(())
    }

    /// Proves that the threads get real work done.
    fn await_unmap(&self) {
        let before = self.unmapped.load(Relaxed);
        eventually("an unmap succeeds", || self.unmapped.load(Relaxed) > before);
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn map_unmap_release_and_close(board: &Board) -> Outcome {
    Arena::race(board, &[EPERM, EBUSY, ENOENT], |arena| {
        (0..crate::count("PINDMA_RACES", 500)).for_each(|_| arena.await_unmap());
    })
}

fn use_against_unbind_and_reset(board: &Board) -> Outcome {
    Arena::race(board, &[EPERM, EBUSY, ENOENT, ENODEV], |arena| {
        for round in 0..crate::count("PINDMA_RACES", 500) / 8 {
            arena.await_unmap();
            match round % 3 {
                0 => write_text(arena.board.pci_file("reset"), "1"),
                1 => _ = arena.node.lock().unwrap().clone().reset(),
                _ => {
                    arena.board.unbind();
                    arena.board.bind();
                }
            }
        }
    })
}

/// A claim whose end takes 8 s, as its register no longer reads 0.
fn slow_to_stop(board: &Board) -> Result<Node, Skip> {
    board.need_xdma()?;
    let node = board.open();
    node.write(xdma::BAR, xdma::SCRATCH, 0).unwrap();
    let steps = [step::wait(xdma::BAR, xdma::SCRATCH, 1, 0, 8_000_000)];
    node.claim(&steps, 0).unwrap();
    node.write(xdma::BAR, xdma::SCRATCH, 1).unwrap();
    Ok(node)
}

fn loss_is_reported_before_a_slow_stop_ends(board: &Board) -> Outcome {
    let node = slow_to_stop(board)?;
    let (status, start) = (node.status(), Instant::now());
    thread::scope(|scope| {
        let unbind = scope.spawn(|| board.unbind());
        eventually("the loss shows", || status.read().loss != PINDMA_LOSS_NONE);
        print!("after {} ms: ", start.elapsed().as_millis());
        assert_eq!(node.ack(), Err(ENODEV));
        assert_eq!(node.read(xdma::BAR, 0), Err(ENODEV));
        thread::sleep(Duration::from_secs(1));
        assert!(!unbind.is_finished());
    });
    Ok(())
}

fn a_caller_behind_a_slow_stop_can_be_killed(board: &Board) -> Outcome {
    let node = slow_to_stop(board)?;
    // This process holds the file too, so the child's exit is not its last close.
    let other = board.open();
    let waiter = Child::spawn(|_| {
        loop {
            other.info();
        }
    });
    thread::scope(|scope| {
        let release = scope.spawn(|| node.release());
        thread::sleep(Duration::from_secs(1));
        waiter.kill();
        assert!(!release.is_finished());
        // Registers stay in reach meanwhile.
        node.write(xdma::BAR, xdma::SCRATCH, 0).unwrap();
    });
    Ok(())
}
