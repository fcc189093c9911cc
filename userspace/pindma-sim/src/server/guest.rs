//! The virtual machine as a host: its memory, mapped once, and its interrupts, as eventfds.

use crate::{Access, Host};
use memmap2::{MmapOptions, MmapRaw};
use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};

#[derive(Default)]
pub(super) struct Guest {
    memory: RwLock<Memory>,
    interrupts: Mutex<Interrupts>,
}

impl Guest {
    /// Waits for DMA in flight.
    pub fn memory(&self) -> RwLockWriteGuard<'_, Memory> {
        self.memory.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn interrupts(&self) -> MutexGuard<'_, Interrupts> {
        self.interrupts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

// SAFETY: `Memory::map` checks that a window lies inside its file's read-write mapping, which
// the window keeps alive, and the read lock keeps the window in place during `visit`.
unsafe impl Host for Guest {
    fn dma(&self, bus: u64, len: usize, access: Access, visit: &mut dyn FnMut(*mut u8, usize)) {
        let memory = self.memory.read().unwrap_or_else(PoisonError::into_inner);
        if let Some((start, window)) = memory.windows.range(..=bus).next_back()
            && bus < window.end
            && if access == Access::Read {
                window.readable
            } else {
                window.writable
            }
        {
            let at = window
                .file
                .as_mut_ptr()
                .wrapping_add((window.offset + (bus - start)) as usize);
            visit(at, len.min((window.end - bus) as usize));
        }
    }

    fn send_message(&self, vector: u32) {
        let mut interrupts = self.interrupts();
        interrupts.unsent |= 1 << vector;
        interrupts.deliver();
    }

    fn set_intx(&self, asserted: bool) {
        let mut interrupts = self.interrupts();
        interrupts.intx_asserted = asserted;
        interrupts.deliver();
    }
}

#[derive(Clone)]
struct Window {
    end: u64,
    file: Arc<MmapRaw>,
    offset: u64,
    readable: bool,
    writable: bool,
}

#[derive(Default)]
pub(super) struct Memory {
    /// By device and inode. Behind an IOMMU there is a message for every page, and an `mmap`
    /// for each would pass `vm.max_map_count`.
    files: BTreeMap<(u64, u64), Arc<MmapRaw>>,
    windows: BTreeMap<u64, Window>,
}

impl Memory {
    pub fn map(
        &mut self,
        bus: u64,
        len: u64,
        (file, offset): (&File, u64),
        (readable, writable): (bool, bool),
    ) -> io::Result<()> {
        let metadata = file.metadata()?;
        let file = match self.files.entry((metadata.dev(), metadata.ino())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Arc::new(MmapOptions::new().map_raw(file)?)),
        };
        let inside = offset
            .checked_add(len)
            .is_some_and(|end| end <= file.len() as u64);
        let Some(end) = bus.checked_add(len).filter(|_| inside) else {
            return Err(io::Error::other(
                "a DMA window passes the end of its file or of the bus",
            ));
        };
        let window = Window {
            end,
            file: Arc::clone(file),
            offset,
            readable,
            writable,
        };
        self.unmap(bus, end);
        self.windows.insert(bus, window);
        Ok(())
    }

    /// Removes the bus addresses `start..end`, which may cover many windows or part of one.
    pub fn unmap(&mut self, start: u64, end: u64) {
        self.split_at(start);
        self.split_at(end);
        while let Some((&bus, _)) = self.windows.range(start..end).next() {
            self.windows.remove(&bus);
        }
    }

    fn split_at(&mut self, bus: u64) {
        if let Some((start, window)) = self.windows.range_mut(..bus).next_back()
            && bus < window.end
        {
            let mut tail = window.clone();
            tail.offset += bus - start;
            window.end = bus;
            self.windows.insert(bus, tail);
        }
    }
}

#[derive(Default)]
pub(super) struct Interrupts {
    pub intx: Option<File>,
    /// The INTx Disable bit of the command register.
    pub intx_disabled: bool,
    /// Set at delivery; QEMU unmasks at the guest's next BAR access.
    pub intx_masked: bool,
    intx_asserted: bool,
    pub vectors: [Option<File>; 32],
    /// Messages that wait for an eventfd, which QEMU sends when the guest unmasks the vector.
    pub unsent: u32,
}

impl Interrupts {
    /// The Interrupt Status bit. QEMU holds its copy of the line up for as long as ours is masked,
    /// and the guest would disable an interrupt that no device owned up to.
    pub fn intx_pending(&self) -> bool {
        self.intx_asserted || self.intx_masked
    }

    /// Signals whatever is due. Call it after any change.
    pub fn deliver(&mut self) {
        if self.intx_asserted && !self.intx_disabled && !self.intx_masked {
            self.intx_masked = signal(&self.intx);
        }
        for (vector, eventfd) in self.vectors.iter().enumerate() {
            if self.unsent >> vector & 1 != 0 && signal(eventfd) {
                self.unsent &= !(1 << vector);
            }
        }
    }
}

fn signal(eventfd: &Option<File>) -> bool {
    eventfd
        .as_ref()
        .is_some_and(|mut eventfd| eventfd.write_all(&1u64.to_ne_bytes()).is_ok())
}
