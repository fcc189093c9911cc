//! Every access that a device can observe, and the barriers around it.
//!
//! Rust's fences are inner-shareable on arm64: they order CPUs, but not a PCIe device.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use memmap2::MmapRaw;

use crate::process::Creator;

/// Finishes earlier reads and writes of memory before the device hears of what follows.
#[inline(always)]
fn before_doorbell() {
    fence(Ordering::Release);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier touches no memory and no register.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }
}

/// Keeps later accesses from seeing memory as it was before the device's report.
#[inline(always)]
fn after_completion() {
    fence(Ordering::Acquire);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier touches no memory and no register.
    unsafe {
        std::arch::asm!("dmb oshld", options(nostack, preserves_flags));
    }
}

/// Reads a little-endian word that the device writes to report progress.
#[inline]
pub(crate) fn load_completion(word: &AtomicU32) -> u32 {
    let value = word.load(Ordering::Relaxed);
    after_completion();
    u32::from_le(value)
}

/// Writes a little-endian word that the device reads after the next doorbell.
#[inline]
pub(crate) fn store_for_device(word: &AtomicU32, value: u32) {
    word.store(value.to_le(), Ordering::Relaxed);
}

/// A BAR mapped into this process.
#[derive(Debug)]
pub(crate) struct MappedBar {
    map: ManuallyDrop<MmapRaw>,
    creator: Creator,
}

impl MappedBar {
    pub(crate) fn new(map: MmapRaw) -> Self {
        Self {
            map: ManuallyDrop::new(map),
            creator: Creator::current(),
        }
    }

    /// # Safety
    /// `offset` is a multiple of 4 inside the BAR.
    #[inline]
    pub(crate) unsafe fn read(&self, offset: usize) -> u32 {
        // SAFETY: the caller keeps `offset` aligned and inside the mapping.
        let value = unsafe { self.map.as_ptr().add(offset).cast::<u32>().read_volatile() };
        after_completion();
        u32::from_le(value)
    }

    /// # Safety
    /// `offset` is a multiple of 4 inside the BAR.
    #[inline]
    pub(crate) unsafe fn write(&self, offset: usize, value: u32) {
        before_doorbell();
        // SAFETY: the caller keeps `offset` aligned and inside the mapping.
        unsafe {
            self.map
                .as_mut_ptr()
                .add(offset)
                .cast::<u32>()
                .write_volatile(value.to_le())
        }
    }
}

impl Drop for MappedBar {
    fn drop(&mut self) {
        // A child does not inherit the mapping, and may have put something else at its address.
        if self.creator.is_current() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.map) }
        }
    }
}
