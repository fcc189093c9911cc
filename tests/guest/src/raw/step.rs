//! The steps of a stop sequence.

use pindma_sys::*;

/// Writes a register.
pub fn write(bar: u32, offset: u64, value: u32) -> pindma_stop_step {
    pindma_stop_step {
        op: PINDMA_STOP_WRITE,
        bar,
        offset,
        value,
        ..Default::default()
    }
}

/// Pauses.
pub fn delay(microseconds: u32) -> pindma_stop_step {
    pindma_stop_step {
        op: PINDMA_STOP_DELAY,
        microseconds,
        ..Default::default()
    }
}

/// Waits until the bits of `mask` equal `value`.
pub fn wait(bar: u32, offset: u64, mask: u32, value: u32, microseconds: u32) -> pindma_stop_step {
    pindma_stop_step {
        op: PINDMA_STOP_WAIT,
        mask,
        microseconds,
        ..write(bar, offset, value)
    }
}
