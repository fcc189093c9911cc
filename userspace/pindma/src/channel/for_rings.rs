//! The steps of a transfer one by one, so that a ring can batch them.

use super::{Channel, Completion, Request, TransferError};
use crate::engine::{Access, Signal};
use crate::{Buffer, Result, Wait};

impl Channel {
    /// Checks and maps the first `len` bytes of a buffer, and returns how many pieces they make.
    pub(crate) fn prepare(&self, buffer: &mut Buffer, len: usize) -> Result<usize> {
        let limits = self.limits();
        let anywhere = Request::at(limits.card_memory.as_ref().map_or(0, |memory| memory.start));
        let span = if limits.stream {
            Request::stream()
        } else {
            anywhere
        }
        .range(0..len)
        .resolve(buffer, limits)?;
        let mapping = buffer.mapped(self.claim(), self.queue.access(), Access::Both)?;
        Ok(mapping.count_pieces(span.host, span.len, limits.max_piece))
    }

    /// Clears the counts, and makes room so that queueing this many transfers allocates nothing.
    pub(crate) fn begin_ring(&mut self, transfers: usize) {
        self.queue.reserve(transfers);
        (
            self.queue.times_run_dry,
            self.queue.packets_lost,
            self.missed_interrupts,
        ) = (0, 0, 0);
    }

    /// The lost packets that no finished transfer has reported yet.
    pub(crate) fn take_packets_lost(&mut self) -> u64 {
        std::mem::take(&mut self.queue.packets_lost)
    }

    /// Queues a transfer, which the engine hears of at the next [`flush`](Self::flush).
    pub(crate) fn enqueue(
        &mut self,
        buffer: Buffer,
        request: Request,
        signal: Option<Signal>,
    ) -> Result<(), TransferError> {
        self.queue.push(buffer, request, signal)
    }

    /// Returns whether there is a transfer to collect, as there is if the engine refused.
    pub(crate) fn flush(&mut self) -> bool {
        self.queue.feed();
        self.queue.has_finished()
    }

    /// Returns whether the engine has made progress.
    pub(crate) fn advance(&mut self) -> bool {
        self.queue.advance()
    }

    pub(crate) fn collect(&mut self) -> Option<Result<Completion, TransferError>> {
        self.queue.pop()
    }

    pub(crate) fn check_health(&mut self) -> Result<()> {
        self.queue.engine.probe()
    }

    pub(crate) fn times_run_dry(&self) -> u64 {
        self.queue.times_run_dry
    }

    pub(crate) fn has_interrupt(&self) -> bool {
        self.listener.has_vector()
    }

    pub(crate) fn wait_terms(&self) -> &Wait {
        &self.wait
    }
}
