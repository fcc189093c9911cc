//! Running part of a test in another process, or as another user.

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Group, Pid, Uid};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};

/// The user `tester`: a member of group `pindma`, with no capabilities.
pub const TESTER: u32 = 1000;

/// A forked process. Dropping it kills it.
pub struct Child {
    pid: Pid,
    reaped: bool,
    /// Connected to the socket that the child was given.
    pub socket: UnixStream,
}

impl Child {
    /// Runs `work` in a new process, which then exits without running any destructor outside it.
    pub fn spawn(work: impl FnOnce(&mut UnixStream)) -> Self {
        let (socket, mut theirs) = UnixStream::pair().unwrap();
        // SAFETY: tests fork from the main thread, and the C library keeps malloc usable.
        match unsafe { unistd::fork() }.unwrap() {
            ForkResult::Parent { child: pid } => Self {
                pid,
                reaped: false,
                socket,
            },
            ForkResult::Child => {
                drop(socket);
                let failed = panic::catch_unwind(AssertUnwindSafe(|| work(&mut theirs))).is_err();
                // SAFETY: it only ends the process.
                unsafe { libc::_exit(failed.into()) }
            }
        }
    }

    /// Returns once `set_up` has, in a new process that then holds its result until it is killed.
    pub fn holding<T>(set_up: impl FnOnce() -> T) -> Self {
        let mut child = Self::spawn(|socket| {
            let _held = set_up();
            socket.write_all(&[0]).unwrap();
            loop {
                unistd::pause();
            }
        });
        let ready = child.socket.read_exact(&mut [0]);
        ready.expect("the child failed to set up");
        child
    }

    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Waits for the process to end.
    pub fn wait(mut self) -> WaitStatus {
        self.reaped = true;
        waitpid(self.pid, None).unwrap()
    }

    /// Waits for the process, and panics if it did.
    #[track_caller]
    pub fn join(self) {
        let status = self.wait();
        assert!(matches!(status, WaitStatus::Exited(_, 0)), "{status:?}");
    }

    /// Sends SIGKILL, and panics if the process had ended in another way.
    #[track_caller]
    pub fn kill(self) {
        kill(self.pid, Signal::SIGKILL).unwrap();
        let status = self.wait();
        let killed = matches!(status, WaitStatus::Signaled(_, Signal::SIGKILL, _));
        assert!(killed, "{status:?}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = kill(self.pid, Signal::SIGKILL);
            let _ = waitpid(self.pid, None);
        }
    }
}

/// Runs `work` to its end in a child.
#[track_caller]
pub fn in_child(work: impl FnOnce()) {
    Child::spawn(|_| work()).join();
}

/// Runs `work` to its end in a child, as [`TESTER`].
#[track_caller]
pub fn as_tester(work: impl FnOnce()) {
    in_child(|| {
        become_user(TESTER);
        work();
    });
}

/// Gives up root for good, to be `uid` in group `pindma`.
pub fn become_user(uid: u32) {
    unistd::setgroups(&[]).unwrap();
    unistd::setgid(group().gid).unwrap();
    unistd::setuid(Uid::from_raw(uid)).unwrap();
}

pub(crate) fn group() -> Group {
    Group::from_name("pindma").unwrap().unwrap()
}
