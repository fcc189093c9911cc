//! Just enough of a driver for channel 0 of a memory-mapped XDMA.

use super::{Bar, Memory, Node, page_size, step};
use crate::{Board, Skip, eventually};
use pindma_sim::FaultKind;
use pindma_sys::*;

/// The BAR of the core's registers.
pub const BAR: u32 = 1;
/// A register that reads as [`IDENTIFIER_VALUE`].
pub const IDENTIFIER: u64 = 0x2000;
/// What a live core shows.
pub const IDENTIFIER_VALUE: u32 = 0x1fc2_0006;
/// A register that holds any value and does nothing here: the writeback address's high half.
pub const SCRATCH: u64 = 0x8c;
/// The card-to-host channel's block.
pub const TO_HOST: u64 = 0x1000;
/// The host-to-card channel's block.
pub const TO_CARD: u64 = 0;
/// Within a channel's block. Bit 0 is Run.
pub const CONTROL: u64 = 0x04;
/// Within a channel's block. Bit 0 is Busy.
pub const STATUS: u64 = 0x40;

const COMPLETED_COUNT: u64 = 0x48;
const INTERRUPT_MASK: u64 = 0x90;
const FIRST_DESCRIPTOR: u64 = 0x4080;
const CHANNEL_INTERRUPT_ENABLE: u64 = 0x2010;
const CHANNEL_VECTORS: u64 = 0x20a0;
const RUN: u32 = 1;
const STOPPED: u32 = 2;
const MAGIC: u64 = 0xad4b_0000;
const DESCRIPTOR_BYTES: usize = 32;
const BUSY_MICROSECONDS: u32 = 500_000;

/// Clears Run, masks interrupts and waits for Busy to fall.
pub fn stop_sequence() -> Vec<pindma_stop_step> {
    vec![
        step::write(BAR, TO_CARD + CONTROL, 0),
        step::write(BAR, TO_HOST + CONTROL, 0),
        step::write(BAR, CHANNEL_INTERRUPT_ENABLE, 0),
        step::wait(BAR, TO_CARD + STATUS, 1, 0, BUSY_MICROSECONDS),
        step::wait(BAR, TO_HOST + STATUS, 1, 0, BUSY_MICROSECONDS),
    ]
}

/// Claims the core, with its BAR exclusive.
pub fn claim(node: &Node, flags: u32, dma_bits: u32) -> nix::Result<()> {
    let steps = stop_sequence();
    let request = pindma_claim {
        exclusive_bars: 1 << BAR,
        dma_bits,
        ..Node::claim_request(&steps, flags)
    };
    node.call(request).map(drop)
}

/// A claimed core, with one page of descriptors.
pub struct Engine {
    /// The owner's file.
    pub node: Node,
    /// The core's registers.
    pub bar: Bar,
    descriptors: Memory,
    descriptors_at: u64,
}

impl Engine {
    /// Opens and claims a board.
    #[track_caller]
    pub fn new(board: &Board) -> Self {
        let node = board.open();
        claim(&node, 0, 64).unwrap();
        Self::on(node)
    }

    /// A new claim whose card overwrites 64 KiB for ever, slowly enough to spare the host's CPUs.
    #[track_caller]
    pub fn streaming(board: &Board) -> Result<(Self, Memory), Skip> {
        board.need_xdma()?;
        board.remote().inject(FaultKind::Slow).unwrap();
        let (engine, memory) = (Self::new(board), Memory::new(64 << 10));
        // Ordinary pages, then, which the next allocation would get if they were freed.
        memory.guard();
        engine.stream_into(&memory);
        Ok((engine, memory))
    }

    /// Uses a file that has claimed already.
    #[track_caller]
    pub fn on(node: Node) -> Self {
        let descriptors = Memory::pages(1);
        Self {
            bar: node.bar(BAR).unwrap(),
            descriptors_at: node.bus_segments(&descriptors)[0].address,
            descriptors,
            node,
        }
    }

    /// Starts a list that covers `segments` and the start of card memory, once or for ever.
    pub fn start(&self, channel: u64, segments: &[pindma_segment], for_ever: bool) {
        assert!(segments.len() <= page_size() / DESCRIPTOR_BYTES);
        self.bar.write(channel + CONTROL, 0);
        let mut card = 0;
        for (index, segment) in segments.iter().enumerate() {
            let next = (index + 1) % segments.len();
            let stop = u64::from(next == 0 && !for_ever);
            let (source, destination) = match channel {
                TO_HOST => (card, segment.address),
                _ => (segment.address, card),
            };
            let next_at = self.descriptors_at + (next * DESCRIPTOR_BYTES) as u64;
            let words = [
                segment.length << 32 | MAGIC | stop,
                source,
                destination,
                next_at,
            ];
            for (word, value) in words.into_iter().enumerate() {
                self.descriptors.set(4 * index + word, value);
            }
            card += segment.length;
        }
        let first = channel + FIRST_DESCRIPTOR;
        self.bar.write(first, self.descriptors_at as u32);
        self.bar
            .write(first + 4, (self.descriptors_at >> 32) as u32);
        self.bar.write(channel + CONTROL, RUN | STOPPED);
    }

    /// Moves `segments` to or from the start of card memory, and waits for the end.
    #[track_caller]
    pub fn transfer(&self, channel: u64, segments: &[pindma_segment]) {
        self.start(channel, segments, false);
        eventually("the transfer ends", || {
            self.bar.read(channel + STATUS) == STOPPED
        });
    }

    /// Sends 64 KiB to the card and back, and checks them.
    #[track_caller]
    pub fn round_trip(&self, seed: u32) {
        let (sent, received) = (Memory::new(64 << 10), Memory::new(64 << 10));
        sent.fill(seed);
        for (channel, memory) in [(TO_CARD, &sent), (TO_HOST, &received)] {
            let handle = self.node.map(memory).unwrap();
            self.transfer(channel, &self.node.segments(handle, 0).unwrap());
            self.node.unmap(handle).unwrap();
        }
        assert!(received.holds(seed), "the data came back changed");
    }

    /// Maps `memory` and has the card overwrite it for ever. Returns once that has begun.
    #[track_caller]
    pub fn stream_into(&self, memory: &Memory) {
        self.start(TO_HOST, &self.node.bus_segments(memory), true);
        self.await_progress();
    }

    /// Waits for the card-to-host channel to finish another descriptor.
    #[track_caller]
    pub fn await_progress(&self) {
        let count = || self.bar.read(TO_HOST + COMPLETED_COUNT);
        let before = count();
        eventually("the stream moves", || count() != before);
    }

    /// Makes the end of each host-to-card transfer raise `vector`.
    pub fn enable_interrupt(&self, vector: u32) {
        self.lower_interrupt();
        self.bar.write(CHANNEL_VECTORS, vector);
        self.bar.write(TO_CARD + INTERRUPT_MASK, STOPPED);
        self.bar.write(CHANNEL_INTERRUPT_ENABLE, 1);
    }

    /// Removes the interrupt's cause.
    pub fn lower_interrupt(&self) {
        self.bar.write(TO_CARD + STATUS, STOPPED);
        self.bar.read(TO_CARD + STATUS);
    }
}
