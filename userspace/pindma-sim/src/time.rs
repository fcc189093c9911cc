//! Time on the board.
//!
//! The board's thread can be late, which hardware never is. So every event gets the time at
//! which hardware would have done it, worked out from the times of the register writes that
//! allowed it, and is carried out once the real clock has passed that time.

/// Nanoseconds since the board was made.
pub(crate) type Nanos = u64;

/// What one round of work did, and when the next is due.
pub(crate) struct Round {
    pub now: Nanos,
    pub worked: bool,
    pub wake_at: Option<Nanos>,
}

impl Round {
    /// Whether `time` has come. If not, the board wakes for it.
    pub fn reached(&mut self, time: Nanos) -> bool {
        if time > self.now {
            self.wake_at = Some(self.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= self.now
    }
}

/// Tracks how late the board's thread has recently been.
///
/// A driver cannot recycle a slot that the board filled late, so its credits are backdated by
/// this much. The allowance fades, so a driver that is too slow still loses packets.
#[derive(Default)]
pub(crate) struct Lateness {
    due: Option<Nanos>,
    worst: Nanos,
    worst_at: Nanos,
}

impl Lateness {
    /// Notes that the thread has work from `time` on.
    pub fn expect(&mut self, time: Nanos) {
        self.due = Some(self.due.map_or(time, |other| other.min(time)));
    }

    /// Notes that the thread is running.
    pub fn arrive(&mut self, now: Nanos) {
        let late = self.due.take().map_or(0, |due| now.saturating_sub(due));
        if late > self.allowance(now) {
            (self.worst, self.worst_at) = (late, now);
        }
    }

    pub fn allowance(&self, now: Nanos) -> Nanos {
        self.worst
            .saturating_sub(now.saturating_sub(self.worst_at) / 4)
    }
}

/// One direction of the link, which its channels share.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lane {
    pub payload_free_at: Nanos,
    pub fetch_free_at: Nanos,
}
