//! The board's view of the machine that it is plugged into.

use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

pub(crate) const PAGE: u64 = 4096;

/// What the device does to host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The device reads.
    Read,
    /// The device writes.
    Write,
}

/// Memory and interrupt lines, as a [`Board`](crate::Board) sees them.
///
/// The board calls these methods with its state locked, so they must not call back into it.
///
/// # Safety
///
/// The memory that [`dma`](Host::dma) passes to `visit` must be valid for that access until
/// `visit` returns, and must be at most `len` bytes.
pub unsafe trait Host: Send + Sync {
    /// Calls `visit` once, with the memory behind as many of the `len` bytes from `bus` as are
    /// contiguous. Does not call it if the device may not access `bus` in this way.
    fn dma(&self, bus: u64, len: usize, access: Access, visit: &mut dyn FnMut(*mut u8, usize));

    /// Delivers an MSI or MSI-X message.
    fn send_message(&self, vector: u32);

    /// Reports a change of the INTx line's level.
    fn set_intx(&self, asserted: bool);
}

/// DMA over any range of bus addresses, with a count of the accesses that faulted.
pub(crate) struct Bus {
    pub host: Arc<dyn Host>,
    pub faults: u64,
}

impl Bus {
    /// Passes `each` the pieces of a range in order, with their place in it; `None` is a fault.
    fn walk(
        &mut self,
        bus: u64,
        len: usize,
        access: Access,
        mut each: impl FnMut(Range<usize>, Option<*mut u8>),
    ) {
        let mut done = 0;
        while done < len {
            let address = bus.wrapping_add(done as u64);
            let mut piece = 0;
            self.host.dma(address, len - done, access, &mut |at, len| {
                piece = len;
                each(done..done + len, Some(at));
            });
            if piece == 0 {
                piece = (len - done).min((PAGE - address % PAGE) as usize);
                self.faults += 1;
                each(done..done + piece, None);
            }
            done += piece;
        }
    }

    /// Reads host memory up to the first fault. Returns whether there was none.
    pub fn read(&mut self, bus: u64, len: usize, mut take: impl FnMut(usize, &[u8])) -> bool {
        let mut intact = true;
        self.walk(bus, len, Access::Read, |range, memory| match memory {
            Some(at) if intact => {
                // SAFETY: `Host` promises that the piece is readable during this call.
                take(range.start, unsafe {
                    slice::from_raw_parts(at, range.len())
                });
            }
            _ => intact = false,
        });
        intact
    }

    /// Lets `fill` write host memory in place. PCIe writes are posted, so the engine never
    /// learns of a fault: those bytes are produced all the same, and lost.
    pub fn write(&mut self, bus: u64, len: usize, mut fill: impl FnMut(usize, &mut [u8])) {
        self.walk(bus, len, Access::Write, |range, memory| match memory {
            Some(at) => {
                // SAFETY: `Host` promises that the piece is writable during this call.
                let piece = unsafe { slice::from_raw_parts_mut(at, range.len()) };
                fill(range.start, piece);
            }
            None => fill(range.start, &mut [0; PAGE as usize][..range.len()]),
        });
    }

    /// Writes a completion word or record that another thread or a GPU may be polling: in one
    /// store if it is aligned, and after everything written before.
    pub fn publish(&mut self, bus: u64, bytes: &[u8]) {
        self.walk(bus, bytes.len(), Access::Write, |range, memory| {
            if let Some(at) = memory {
                // SAFETY: `Host` promises that the piece is writable during this call.
                unsafe { store_release(at, &bytes[range]) }
            }
        });
    }
}

/// # Safety
///
/// `at` must be valid for writing `bytes.len()` bytes.
unsafe fn store_release(at: *mut u8, bytes: &[u8]) {
    let aligned = at.addr().is_multiple_of(bytes.len());
    if let (true, Ok(word)) = (aligned, bytes.try_into()) {
        // SAFETY: four writable bytes, aligned as just checked.
        unsafe { AtomicU32::from_ptr(at.cast()) }
            .store(u32::from_ne_bytes(word), Ordering::Release);
    } else if let (true, Ok(word)) = (aligned, bytes.try_into()) {
        // SAFETY: eight writable bytes, aligned as just checked.
        unsafe { AtomicU64::from_ptr(at.cast()) }
            .store(u64::from_ne_bytes(word), Ordering::Release);
    } else {
        std::sync::atomic::fence(Ordering::Release);
        // SAFETY: the caller's promise.
        unsafe { at.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}
