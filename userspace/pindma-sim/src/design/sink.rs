//! A sink that accepts everything and checks that its nth packet is packet n of the pattern.

use super::{id, pattern};

#[derive(Default)]
pub(super) struct Sink {
    packets: u32,
    bad_packets: u32,
    bytes: u64,
    offset_in_packet: u64,
    packet_is_bad: bool,
}

impl Sink {
    pub fn read(&self, offset: u32) -> u32 {
        match offset {
            0x00 => id(b"SINK"),
            0x08 => self.packets,
            0x0c => self.bad_packets,
            0x10 => self.bytes as u32,
            0x14 => (self.bytes >> 32) as u32,
            _ => 0,
        }
    }

    pub fn write(&mut self, offset: u32, value: u32) {
        if offset == 0x04 && value & 1 != 0 {
            *self = Self::default();
        }
    }

    pub fn put(&mut self, data: &[u8]) {
        self.packet_is_bad |= !pattern::matches(self.packets, self.offset_in_packet, data);
        self.offset_in_packet += data.len() as u64;
        self.bytes += data.len() as u64;
    }

    pub fn end_packet(&mut self) {
        self.packets = self.packets.wrapping_add(1);
        self.bad_packets = self.bad_packets.wrapping_add(self.packet_is_bad.into());
        (self.offset_in_packet, self.packet_is_bad) = (0, false);
    }
}
