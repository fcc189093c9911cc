//! A board with some mapped memory, and just enough of a driver.

use pindma_sim::{Board, Config, IrqMode, LocalHost, Profile, USER_BAR, XDMA_BAR};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

pub const H2C: u64 = 0x0000;
pub const C2H: u64 = 0x1000;

pub const CONTROL: u64 = 0x04;
pub const STATUS: u64 = 0x40;
pub const COUNT: u64 = 0x48;
pub const IRQ_MASK: u64 = 0x90;
pub const CREDITS: u64 = 0x408c;

/// Run, every status bit enabled, and poll writeback.
pub const RUN: u32 = 0x04ff_fe7f;
pub const BUSY: u32 = 1;
pub const IDLE_STOPPED: u32 = 0x40;

pub const STOP: u32 = 1;
pub const COMPLETED: u32 = 2;
pub const EOP: u32 = 0x10;

/// Places in the bench's memory. Each direction has its own list and writeback word.
pub const WRITEBACK: u64 = 0x10000;
pub const RECORDS: u64 = 0x11000;
pub const DATA: u64 = 0x20000;
const MEMORY_BYTES: usize = 4 << 20;

pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub flags: u32,
    pub len: u32,
    pub source: u64,
    pub destination: u64,
}

impl Descriptor {
    pub fn encode(&self, next: u64) -> Vec<u8> {
        let head = u64::from(self.len) << 32 | 0xad4b_0000 | u64::from(self.flags);
        [head, self.source, self.destination, next]
            .map(u64::to_le_bytes)
            .concat()
    }
}

pub struct Bench {
    // First, so that its thread ends before the memory goes.
    pub board: Board,
    pub host: Arc<LocalHost>,
    base: u64,
    memory: Box<[AtomicU64]>,
    start: usize,
}

impl Bench {
    pub fn new(profile: Profile) -> Self {
        Self::with(Config::new(profile))
    }

    pub fn with(config: Config) -> Self {
        let host = Arc::new(LocalHost::new());
        let memory: Box<[_]> = (0..(MEMORY_BYTES + 4096) / 8)
            .map(|_| AtomicU64::new(0))
            .collect();
        let first: *mut u8 = memory.as_ptr().cast_mut().cast();
        let start = first.align_offset(4096);
        // SAFETY: the memory outlives the board, and tests touch it only through atomics.
        let mapping = unsafe { host.map(first.add(start), MEMORY_BYTES, true, true) }.unwrap();
        let board = Board::new(config, host.clone()).unwrap();
        board.set_bus_master(true);
        Self {
            board,
            host,
            base: mapping.segments[0].0,
            memory,
            start,
        }
    }

    pub fn bus(&self, place: u64) -> u64 {
        self.base + place
    }

    fn bytes(&self, place: u64, len: usize) -> &[AtomicU8] {
        // SAFETY: the same atomic memory, as bytes.
        let (_, bytes, _) = unsafe { self.memory.align_to() };
        &bytes[self.start + place as usize..][..len]
    }

    pub fn store(&self, place: u64, data: &[u8]) {
        for (byte, &value) in self.bytes(place, data.len()).iter().zip(data) {
            byte.store(value, Ordering::Release);
        }
    }

    pub fn load(&self, place: u64, len: usize) -> Vec<u8> {
        self.bytes(place, len)
            .iter()
            .map(|byte| byte.load(Ordering::Acquire))
            .collect()
    }

    pub fn quad(&self, place: u64) -> u64 {
        self.memory[(self.start + place as usize) / 8].load(Ordering::Acquire)
    }

    pub fn writeback(&self, channel: u64) -> u32 {
        self.quad(WRITEBACK + (channel >> 5)) as u32
    }

    pub fn read(&self, register: u64) -> u32 {
        self.board.read32(XDMA_BAR, register)
    }

    pub fn write(&self, register: u64, value: u32) {
        self.board.write32(XDMA_BAR, register, value);
    }

    pub fn read_user(&self, register: u64) -> u32 {
        self.board.read32(USER_BAR, register)
    }

    pub fn write_user(&self, register: u64, value: u32) {
        self.board.write32(USER_BAR, register, value);
    }

    pub fn write64(&self, register: u64, value: u64) {
        self.write(register, value as u32);
        self.write(register + 4, (value >> 32) as u32);
    }

    pub fn to_card(&self, place: u64, card: u64, len: u32, flags: u32) -> Descriptor {
        Descriptor {
            flags,
            len,
            source: self.bus(place),
            destination: card,
        }
    }

    pub fn to_host(&self, card: u64, place: u64, len: u32, flags: u32) -> Descriptor {
        Descriptor {
            flags,
            len,
            source: card,
            destination: self.bus(place),
        }
    }

    /// Where a channel's descriptor list goes.
    pub fn list(channel: u64) -> u64 {
        channel << 3
    }

    /// Writes descriptors that link up in a ring, and points the stopped channel at them.
    pub fn prepare(&self, channel: u64, descriptors: &[Descriptor]) {
        let list = Self::list(channel);
        for (index, descriptor) in (0..).zip(descriptors) {
            let next = list + (index + 1) % descriptors.len() as u64 * 32;
            self.store(list + index * 32, &descriptor.encode(self.bus(next)));
        }
        self.write(channel + CONTROL, 0);
        self.store(WRITEBACK + (channel >> 5), &[0; 4]);
        self.write64(channel + 0x88, self.bus(WRITEBACK + (channel >> 5)));
        self.write64(channel + 0x4080, self.bus(list));
    }

    pub fn start(&self, channel: u64, descriptors: &[Descriptor]) {
        self.prepare(channel, descriptors);
        self.write(channel + CONTROL, RUN);
    }

    /// Waits until the channel is not busy, and returns its status.
    pub fn idle(&self, channel: u64) -> u32 {
        eventually(|| self.read(channel + STATUS) & BUSY == 0);
        self.read(channel + STATUS)
    }

    pub fn run(&self, channel: u64, descriptors: &[Descriptor]) -> u32 {
        self.start(channel, descriptors);
        self.idle(channel)
    }

    /// Turns interrupts on. The receiver gets the vector of each.
    pub fn listen(&self, mode: IrqMode) -> mpsc::Receiver<u32> {
        let (sender, receiver) = mpsc::channel();
        self.host
            .set_interrupt_handler(move |vector| sender.send(vector).unwrap_or(()));
        self.board.set_irq_mode(mode);
        receiver
    }
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Gives the board time to do what it should not.
pub fn pause() {
    std::thread::sleep(Duration::from_millis(30));
}

pub fn noise(len: usize) -> Vec<u8> {
    (1..=len as u32)
        .map(|index| (index.wrapping_mul(0x9e37_79b1) >> 24) as u8)
        .collect()
}

pub fn pattern(number: u64, len: usize) -> Vec<u8> {
    (0..)
        .flat_map(|index| (number << 32 | index).to_le_bytes())
        .take(len)
        .collect()
}
