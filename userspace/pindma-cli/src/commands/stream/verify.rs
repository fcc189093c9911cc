//! Checking captured frames against the test pattern, whose numbers also show what is missing.

use pindma::ring::{Options, Slot};

use crate::pattern::{self, Pattern};
use crate::{Failure, Result};

pub struct Verifier {
    pattern: Pattern,
    frame_size: Option<usize>,
    /// The next frame's number. It is unknown at first unless the source counts anew.
    next: Option<u32>,
    /// Whether the next slot may hold only the end of a frame.
    may_be_partial: bool,
    /// The frames that never reached the ring.
    pub missing: u64,
}

impl Verifier {
    pub fn new(pattern: Pattern, frame_size: Option<usize>, ring: &Options) -> Self {
        let gated = ring.enable.is_some();
        Self {
            pattern,
            frame_size,
            next: (gated && ring.enable_restarts_counters).then_some(0),
            may_be_partial: !gated && ring.trigger.is_none(),
            missing: 0,
        }
    }

    pub fn check(&mut self, slot: Slot) -> Result<()> {
        if std::mem::take(&mut self.may_be_partial) {
            return Ok(());
        }
        let (sequence, gap, len) = (slot.sequence(), slot.gap(), slot.len());
        let wrong = |problem: String| Failure::bad_data(format!("frame {sequence} {problem}"));
        if slot.is_oversize() {
            return Err(wrong(format!(
                "is longer than a slot of {len} bytes; raise --slot-size"
            )));
        }
        if let Some(size) = self.frame_size.filter(|&size| size != len) {
            return Err(wrong(format!("has {len} bytes, not {size}")));
        }
        let number = pattern::number_in(&slot);
        if let (_, Some(mismatch)) = self.pattern.check(slot, 0..len, number)? {
            return Err(wrong(format!("has wrong data: {mismatch}")));
        }
        let due = self
            .next
            .map_or(number, |next| next.wrapping_add(gap as u32));
        let ahead = number.wrapping_sub(due);
        if ahead > i32::MAX as u32 {
            return Err(wrong(format!(
                "is stale: it holds the source's frame {number}, and {due} was due"
            )));
        }
        self.missing += u64::from(ahead);
        self.next = Some(number.wrapping_add(1));
        Ok(())
    }
}
