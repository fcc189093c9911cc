//! Facts about this process, and locking that survives another thread's panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::unistd::{SysconfVar, sysconf};

pub(crate) fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE)
        .ok()
        .flatten()
        .map_or(4096, |size| size as usize)
}

/// The process that made an object. A forked child inherits the object but not the device's
/// mappings or CUDA's state, so there its `Drop` must do nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Creator(u32);

impl Creator {
    pub(crate) fn current() -> Self {
        Self(std::process::id())
    }

    pub(crate) fn is_current(self) -> bool {
        self.0 == std::process::id()
    }
}

/// No user code runs under the crate's locks, so a poisoned one still guards whole data.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
