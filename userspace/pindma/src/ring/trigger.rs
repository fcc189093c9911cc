//! Memory-mapped designs, which keep frames in the card's memory and count them in a register.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use crate::{Error, Register, Result, UserInterrupt};

/// A 32-bit register that counts up, widened to 64 bits.
pub(super) struct Counter {
    register: Register,
    last: u32,
    total: u64,
}

impl Counter {
    /// Counts from now, or from a restart of the register that is about to come.
    pub(super) fn new(register: Register, restarts: bool) -> Result<Self> {
        Ok(Self {
            last: if restarts { 0 } else { register.read()? },
            register,
            total: 0,
        })
    }

    pub(super) fn update(&mut self) -> Result<u64> {
        let now = self.register.read()?;
        let step = now.wrapping_sub(std::mem::replace(&mut self.last, now));
        // A step of half the range or more is a step back: someone restarted the register.
        self.total += u64::from(if step < 1 << 31 { step } else { now });
        Ok(self.total)
    }
}

/// How a memory-mapped design paces a ring.
///
/// In a capture, the design writes a frame to its own memory, counts it and interrupts; the ring
/// fetches one slot's worth. In a playback, the design counts the frames that it has used up; the
/// ring sends the next. Interrupts collapse, so they only wake the ring: the count decides.
pub struct Trigger {
    interrupt: UserInterrupt,
    frames: Counter,
    card_address: Box<dyn FnMut(u32) -> u64 + Send>,
    acknowledge: Option<(Register, u32)>,
    /// The count when the interrupt was last acknowledged.
    acknowledged: u64,
    armed: bool,
    pub(super) held: u64,
}

impl Trigger {
    /// `card_address` says where a frame lies, given what `frame_count` read before counting it.
    pub fn new(
        interrupt: UserInterrupt,
        frame_count: Register,
        card_address: impl FnMut(u32) -> u64 + Send + 'static,
    ) -> Self {
        let frames = Counter {
            register: frame_count,
            last: 0,
            total: 0,
        };
        Self {
            interrupt,
            frames,
            card_address: Box::new(card_address),
            acknowledge: None,
            acknowledged: 0,
            armed: false,
            held: 1,
        }
    }

    /// Has the ring lower the interrupt by writing `value` to `register`. A capture does so once
    /// it has fetched every frame counted, so a design with one buffer can wait for it before
    /// it starts the next frame.
    #[must_use]
    pub fn acknowledge(self, register: Register, value: u32) -> Self {
        Self {
            acknowledge: Some((register, value)),
            ..self
        }
    }

    /// Says how many whole frames the card holds, not counting one that its logic is working on:
    /// 3 for four buffers used in turn. It is 1 unless set, which suits two buffers, or one whose
    /// design waits for the acknowledgement. A captured frame that was not fetched in full while
    /// it was among the newest `frames` is lost, not delivered torn.
    #[must_use]
    pub fn holding(self, frames: u32) -> Self {
        Self {
            held: frames.into(),
            ..self
        }
    }

    pub(super) fn begin(&mut self, restarts: bool) -> Result<()> {
        if self.held == 0 {
            return Err(Error::invalid(
                "a card that holds no whole frame gives only torn ones; give it a second buffer, or have it wait for the acknowledgement",
            ));
        }
        self.frames = Counter::new(self.frames.register.clone(), restarts)?;
        self.lower()
    }

    /// The frames counted since the ring began.
    pub(super) fn count(&mut self) -> Result<u64> {
        self.frames.update()
    }

    /// Where a frame lies, numbered as [`count`](Self::count) numbers them.
    pub(super) fn card_address(&mut self, frame: u64) -> u64 {
        (self.card_address)(
            self.frames
                .last
                .wrapping_add(frame.wrapping_sub(self.frames.total) as u32),
        )
    }

    /// Acknowledges all that was counted, and returns whether there was anything. If so, count
    /// again before sleeping: the write also lowers the interrupt of a frame that came just now.
    pub(super) fn catch_up(&mut self) -> Result<bool> {
        let behind =
            std::mem::replace(&mut self.acknowledged, self.frames.total) != self.frames.total;
        if behind {
            self.lower()?;
        }
        Ok(behind)
    }

    fn lower(&self) -> Result<()> {
        self.acknowledge
            .as_ref()
            .map_or(Ok(()), |(register, value)| register.write(*value))
    }

    /// Arms the interrupt, unless it is still raised for frames that the ring knows of. The caller
    /// must count after this and before it sleeps.
    pub(super) fn arm(&mut self) -> Result<()> {
        let raised = self.interrupt.is_raised()?;
        self.armed = self.count()? == self.acknowledged;
        if !self.armed {
            return Ok(());
        }
        if raised {
            // For no frame; and while it stays so, the next frame would send no message.
            self.lower()?;
        }
        self.interrupt.arm()
    }

    pub(super) fn disarm(&mut self) -> Result<()> {
        self.interrupt.disarm()
    }

    /// What to sleep on, if it is armed.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.armed.then(|| self.interrupt.as_fd())
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trigger")
            .field("holding", &self.held)
            .finish_non_exhaustive()
    }
}
