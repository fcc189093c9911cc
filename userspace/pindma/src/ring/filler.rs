//! The capture's pump: gives the device empty slots, and numbers the full ones.

use std::collections::VecDeque;
use std::time::Instant;

use super::driver::{Parts, Pump};
use super::exchange::State;
use super::{OnFull, Slots};
use crate::{Buffer, Completion, PacketStart, Request, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Label {
    pub(super) sequence: u64,
    pub(super) len: usize,
    pub(super) packet_start: PacketStart,
    pub(super) end_of_packet: bool,
    pub(super) noticed: Instant,
}

pub(super) type Filled = (Buffer, Label);

pub(super) struct Filler {
    free: Vec<Buffer>,
    slots: usize,
    slot_size: usize,
    on_full: OnFull,
    /// On a stream, the next slot's sequence number. With a trigger, the next frame to fetch.
    next: u64,
    /// With a trigger, the frames that are being fetched, and whether one is kept waiting.
    fetching: VecDeque<u64>,
    starving: bool,
    /// Whether a frame was overwritten since the ring last caught up.
    overrun: bool,
}

impl Filler {
    pub(super) fn new(
        Slots {
            buffers: mut free,
            size,
        }: Slots,
        on_full: OnFull,
    ) -> Self {
        free.reverse();
        let slots = free.len();
        Self {
            free,
            slots,
            slot_size: size,
            on_full,
            next: 0,
            fetching: VecDeque::with_capacity(slots),
            starving: false,
            overrun: false,
        }
    }

    fn deliver(&mut self, parts: &mut Parts<Self>, done: Completion) -> Result<()> {
        let Completion {
            buffer,
            bytes: len,
            packet_start,
            end_of_packet,
            packets_lost,
        } = done;
        let sequence = match parts.trigger.as_mut().zip(self.fetching.pop_front()) {
            Some((trigger, frame)) => {
                if trigger.count()? - frame > trigger.held {
                    // The card began to overwrite it while it was being fetched.
                    self.overrun = true;
                    self.free.push(buffer);
                    parts.publish(|state| state.stats.lost += 1);
                    return Ok(());
                }
                frame
            }
            None => {
                self.next += packets_lost + 1;
                self.next - 1
            }
        };
        let label = Label {
            sequence,
            len,
            packet_start,
            end_of_packet,
            noticed: Instant::now(),
        };
        parts.publish(|state| {
            state.available.push_back((buffer, label));
            state.stats.frames += 1;
            state.stats.bytes += len as u64;
            state.stats.lost += packets_lost;
            if parts.trigger.is_none() {
                state.stats.starved = parts.channel.times_run_dry();
            }
            if self.on_full == OnFull::Latest {
                self.drop_unread(state, usize::MAX);
            }
        });
        Ok(())
    }

    /// Frees up to `wanted` unread slots, oldest first, but leaves the newest.
    fn drop_unread(&mut self, state: &mut State<Filled, Buffer>, wanted: usize) {
        let count = wanted.min(state.available.len().saturating_sub(1));
        self.free
            .extend(state.available.drain(..count).map(|(buffer, _)| buffer));
        state.stats.dropped += count as u64;
    }

    fn refill_stream(&mut self, parts: &mut Parts<Self>) -> Result<()> {
        let shortfall = (self.slots / 4)
            .max(2)
            .saturating_sub(parts.channel.pending() + self.free.len());
        if self.on_full == OnFull::DropOldest && shortfall > 0 {
            self.drop_unread(&mut parts.exchange.state(), shortfall);
        }
        while let Some(buffer) = self.free.pop() {
            parts
                .channel
                .enqueue(buffer, Request::stream().range(0..self.slot_size), None)?;
        }
        Ok(())
    }

    /// Returns whether any frame was started, given up or acknowledged.
    fn fetch_frames(&mut self, parts: &mut Parts<Self>) -> Result<bool> {
        let Some(trigger) = &mut parts.trigger else {
            return Ok(false);
        };
        let (count, first) = (trigger.count()?, self.next);
        self.overrun |= count - self.next > trigger.held;
        if self.overrun {
            // Resume at the newest frame once the link is free: older ones would be overwritten
            // next, and each would delay the one behind it. Until then, count those that are gone.
            self.overrun = !self.fetching.is_empty();
            let kept = if self.overrun { trigger.held } else { 1 };
            let skipped = (count - self.next).saturating_sub(kept);
            self.next += skipped;
            parts.exchange.state().stats.lost += skipped;
            if self.overrun {
                return Ok(false);
            }
        }
        while self.next < count {
            if self.free.is_empty() && self.on_full != OnFull::Block {
                self.drop_unread(&mut parts.exchange.state(), 1);
            }
            let Some(buffer) = self.free.pop() else { break };
            let request = Request::at(trigger.card_address(self.next)).range(0..self.slot_size);
            parts.channel.enqueue(buffer, request, None)?;
            self.fetching.push_back(self.next);
            self.next += 1;
        }
        if !std::mem::replace(&mut self.starving, self.next < count) && self.starving {
            parts.exchange.state().stats.starved += 1;
        }
        let fetched_all = self.fetching.is_empty() && !self.starving;
        Ok(fetched_all && trigger.catch_up()? || self.next > first)
    }
}

impl Pump for Filler {
    type Out = Filled;
    type Back = Buffer;

    fn service(&mut self, parts: &mut Parts<Self>) -> Result<bool> {
        let mut moved = parts.channel.advance();
        while let Some(outcome) = parts.channel.collect() {
            self.deliver(parts, outcome?)?;
            moved = true;
        }
        // No slot may ever come to carry the news.
        if let lost @ 1.. = parts.channel.take_packets_lost() {
            self.next += lost;
            parts.exchange.state().stats.lost += lost;
        }
        moved |= parts.recycle(|buffer| self.free.push(buffer))?;
        if parts.trigger.is_some() {
            moved |= self.fetch_frames(parts)?;
        } else {
            self.refill_stream(parts)?;
        }
        Ok(parts.channel.flush() || moved)
    }

    fn is_hungry(&self, parts: &Parts<Self>) -> bool {
        if parts.trigger.is_some() {
            self.starving
        } else {
            parts.channel.pending() <= self.slots / 2
        }
    }
}
