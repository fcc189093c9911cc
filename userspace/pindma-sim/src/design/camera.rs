//! A camera that writes pattern frames to rotating buffers in card memory, and raises user
//! interrupt 0 after each.

use super::{Common, Design, SOURCE_BLOCK, id, pattern};
use crate::card::CardMemory;
use crate::time::{Nanos, Round};

const TURN_BYTES: usize = 64 << 10;
const IRQ_LINE: u16 = 1;

#[derive(Clone, Copy)]
struct Settings {
    frame_len: u32,
    period: u32,
    limit: u32,
    stride: u32,
    buffers: u32,
}

pub(super) struct Camera {
    common: Common,
    registers: Settings,
    /// The registers as they were when enable last rose.
    run: Settings,
    enabled: bool,
    frames: u64,
    /// How many frames the host has read or passed over.
    frames_read: u64,
    /// How much of the next frame is in card memory.
    written: usize,
    due_at: Nanos,
    not_before: Nanos,
}

impl Camera {
    pub fn new() -> Self {
        let settings = Settings {
            frame_len: 3840 * 2160 * 2,
            period: 16_666_667,
            limit: 0,
            stride: 16 << 20,
            buffers: 4,
        };
        Self {
            common: Common::new(b"CAMR"),
            registers: settings,
            run: settings,
            enabled: false,
            frames: 0,
            frames_read: 0,
            written: 0,
            due_at: 0,
            not_before: 0,
        }
    }

    fn set_enabled(&mut self, enabled: bool, time: Nanos) {
        if enabled && !self.enabled {
            self.run = self.registers;
            (self.frames, self.frames_read, self.written) = (0, 0, 0);
            (self.due_at, self.not_before) = (time + u64::from(self.run.period), 0);
            self.common.irq_lines &= !IRQ_LINE;
        }
        self.enabled = enabled;
    }

    fn address_of(&self, frame: u64) -> u64 {
        frame % u64::from(self.run.buffers) * u64::from(self.run.stride)
    }

    fn may_start_frame(&mut self, round: &mut Round) -> bool {
        if self.run.limit != 0 && self.frames == u64::from(self.run.limit) {
            return false;
        }
        let period = u64::from(self.run.period);
        if period == 0 {
            // Stay clear of unread buffers, with one to spare for the driver's overrun check.
            let ahead = u64::from(self.run.buffers.saturating_sub(2).max(1));
            return self.common.irq_lines & IRQ_LINE == 0 && self.frames - self.frames_read < ahead;
        }
        if !round.reached(self.due_at.max(self.not_before)) {
            return false;
        }
        // After a late start, catch up gently: a burst would overrun a blameless driver.
        self.due_at += period;
        self.not_before = round.now + period * 3 / 4;
        true
    }
}

impl Design for Camera {
    fn read(&self, offset: u32) -> u32 {
        match offset.wrapping_sub(SOURCE_BLOCK) {
            0x00 => id(b"CAMR"),
            0x04 => self.enabled.into(),
            0x08 => self.registers.frame_len,
            0x0c => self.registers.period,
            0x10 => self.registers.limit,
            0x18 => self.frames as u32,
            0x20 => self.registers.stride,
            0x24 => self.registers.buffers,
            0x28 => (self.common.irq_lines & IRQ_LINE).into(),
            _ => self.common.read(offset),
        }
    }

    fn write(&mut self, offset: u32, value: u32, time: Nanos) {
        match offset.wrapping_sub(SOURCE_BLOCK) {
            0x04 => self.set_enabled(value & 1 != 0, time),
            0x08 => self.registers.frame_len = value.max(1),
            0x0c => self.registers.period = value,
            0x10 => self.registers.limit = value,
            0x20 => self.registers.stride = value,
            0x24 => self.registers.buffers = value.max(1),
            0x28 => self.common.irq_lines &= !(value as u16 & IRQ_LINE),
            _ => self.common.write(offset, value, time),
        }
    }

    fn irq_lines(&self) -> u16 {
        self.common.irq_lines
    }

    fn step(&mut self, card: &mut CardMemory, round: &mut Round) {
        if !self.enabled || (self.written == 0 && !self.may_start_frame(round)) {
            return;
        }
        let (frame, written) = (self.frames, self.written as u64);
        let len = TURN_BYTES.min(self.run.frame_len as usize - self.written);
        card.fill(self.address_of(frame) + written, len, |offset, piece| {
            pattern::fill(frame as u32, written + offset as u64, piece);
        });
        self.written += len;
        if self.written == self.run.frame_len as usize {
            (self.frames, self.written) = (frame + 1, 0);
            self.common.irq_lines |= IRQ_LINE;
        }
        round.worked = true;
    }

    fn card_was_read(&mut self, address: u64, len: usize) {
        let read_its_end = |&frame: &u64| {
            let last_byte = self.address_of(frame) + u64::from(self.run.frame_len) - 1;
            last_byte.wrapping_sub(address) < len as u64
        };
        if self.run.period == 0
            && let Some(frame) = (self.frames_read..self.frames).find(read_its_end)
        {
            self.frames_read = frame + 1;
        }
    }
}
