//! The back door of a board emulated in process.

use std::fmt;

use pindma_sim::{Board, Counters, Fault};

/// What a test may do to an emulated board, from [`Device::emulated_board`](crate::Device::emulated_board).
///
/// Its registers are left out: writing them could start DMA into a buffer that the CPU has.
#[derive(Clone, Copy)]
pub struct EmulatedBoard<'a>(pub(super) &'a Board);

impl EmulatedBoard<'_> {
    /// What the board has done so far.
    pub fn counters(self) -> Counters {
        self.0.counters()
    }

    /// Starts or arms a fault.
    pub fn inject(self, fault: impl Into<Fault>) {
        self.0.inject(fault);
    }

    /// Ends or disarms every fault.
    pub fn clear(self) {
        self.0.clear();
    }

    /// Whether the function still answers.
    pub fn link_is_up(self) -> bool {
        self.0.link_is_up()
    }

    /// Reads card memory without DMA.
    pub fn peek(self, address: u64, out: &mut [u8]) {
        self.0.peek(address, out);
    }

    /// Writes card memory without DMA.
    pub fn poke(self, address: u64, data: &[u8]) {
        self.0.poke(address, data);
    }
}

impl fmt::Debug for EmulatedBoard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EmulatedBoard")
            .field(&self.counters())
            .finish()
    }
}
