//! One transfer on its way through an engine, and how it is cut into pieces.

use super::request::Span;
use super::{Completion, PacketStart, TransferError};
use crate::engine::{Piece, Signal};
use crate::{Buffer, Error};

pub(super) struct Job {
    /// `None` once it has been taken away because the engine did not stop.
    pub(super) buffer: Option<Buffer>,
    span: Span,
    signal: Option<Signal>,
    /// The bytes handed to the engine, and the mapping's run that holds the next one.
    queued: usize,
    run: usize,
    /// The pieces that the engine has not finished.
    pub(super) outstanding: usize,
    pub(super) done: usize,
    pub(super) packet_start: PacketStart,
    pub(super) end_of_packet: bool,
    pub(super) packets_lost: u64,
    pub(super) error: Option<Error>,
}

impl Job {
    /// The buffer's last mapping must be for the engine's device.
    #[inline]
    pub(super) fn new(buffer: Buffer, span: Span, signal: Option<Signal>) -> Self {
        let mut job = Self {
            buffer: Some(buffer),
            span,
            signal,
            queued: 0,
            run: 0,
            outstanding: 0,
            done: 0,
            packet_start: PacketStart::Yes,
            end_of_packet: true,
            packets_lost: 0,
            error: None,
        };
        job.rewind();
        job
    }

    /// Goes back to the first byte.
    #[inline]
    pub(super) fn rewind(&mut self) {
        let mapping = self.buffer.as_ref().and_then(Buffer::last_mapping);
        self.run = mapping.map_or(0, |mapping| mapping.find(self.span.host));
        (self.queued, self.outstanding, self.done) = (0, 0, 0);
    }

    pub(super) fn len(&self) -> usize {
        self.span.len
    }

    /// `None` when all have been taken.
    #[inline]
    pub(super) fn next_piece(&mut self, max_len: usize) -> Option<Piece> {
        let left = self.span.len - self.queued;
        let mapping = self.buffer.as_ref()?.last_mapping().filter(|_| left > 0)?;
        let run = mapping.run_at(self.run, self.span.host + self.queued);
        let len = run.len.min(left).min(max_len);
        let last = len == left;
        let card = self.span.card + self.queued as u64;
        self.run += usize::from(len == run.len);
        self.queued += len;
        self.outstanding += 1;
        Some(Piece {
            host: run.address,
            card,
            len,
            last,
            notify: last,
            signal: self.signal.filter(|_| last),
        })
    }

    #[inline]
    pub(super) fn into_outcome(self) -> Result<Completion, TransferError> {
        let Self {
            done: bytes,
            packet_start,
            end_of_packet,
            packets_lost,
            ..
        } = self;
        match (self.error, self.buffer) {
            (None, Some(buffer)) => Ok(Completion {
                buffer,
                bytes,
                packet_start,
                end_of_packet,
                packets_lost,
            }),
            (error, buffer) => Err(TransferError {
                error: error.unwrap_or_else(super::stopped),
                buffer,
                bytes,
            }),
        }
    }
}
