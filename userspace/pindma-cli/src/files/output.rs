//! Writing a file, a pipe or standard output.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::libc;
use nix::poll::PollFlags;

use super::replace::Replacement;
use crate::{Failure, Report, Result, signals};

/// What a regular file holds after a failure.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    /// What it held before.
    Old,
    /// What was written, if anything was.
    Written,
}

pub struct Output {
    file: File,
    name: String,
    replacement: Option<Replacement>,
    truncate_first: bool,
    pub written: u64,
    /// Whether a write failed because the pipe's reader had gone.
    pub reader_left: bool,
}

impl Output {
    pub fn open(path: &Path, keep: Keep, report: &mut Report) -> Result<Self> {
        if super::is_dash(path) || is_stdout(path) {
            return Self::stdout(report);
        }
        let name = path.display().to_string();
        let failed = |error| Failure::io(format!("write {name}"), error);
        let kind = fs::metadata(path).ok().map(|metadata| metadata.file_type());
        let regular = kind.is_none_or(|kind| kind.is_file());
        if regular && keep == Keep::Old {
            let (file, replacement) = Replacement::begin(path).map_err(failed)?;
            let replacement = Some(replacement);
            return Ok(Self {
                replacement,
                ..Self::new(file, name)
            });
        }
        let mut options = File::options();
        options
            .write(true)
            .create(regular)
            .custom_flags(libc::O_NONBLOCK);
        let is_fifo = kind.is_some_and(|kind| kind.is_fifo());
        let file = loop {
            match options.open(path) {
                // A blocking open would wait for the FIFO's reader too, but deaf to Ctrl-C.
                Err(error) if is_fifo && error.raw_os_error() == Some(libc::ENXIO) => {
                    signals::check()?;
                    std::thread::sleep(Duration::from_millis(20));
                }
                opened => break opened.map_err(failed)?,
            }
        };
        Ok(Self {
            truncate_first: regular,
            ..Self::new(file, name)
        })
    }

    fn stdout(report: &mut Report) -> Result<Self> {
        report.give_stdout_to_data()?;
        if io::stdout().is_terminal() {
            return Err(Failure::usage(
                "standard output is a terminal; name a file, or pipe the data into xxd",
            ));
        }
        let file = super::unbuffered(io::stdout());
        let file = file.map_err(|error| Failure::io("write standard output", error))?;
        Ok(Self::new(file, "standard output".into()))
    }

    fn new(file: File, name: String) -> Self {
        Self {
            file,
            name,
            replacement: None,
            truncate_first: false,
            written: 0,
            reader_left: false,
        }
    }

    pub fn write(&mut self, mut data: &[u8]) -> Result<()> {
        self.truncate()?;
        while !data.is_empty() {
            signals::wait_for(self.file.as_fd(), PollFlags::POLLOUT, Duration::MAX)?;
            match self.file.write(data) {
                Ok(0) => return Err(self.failed(ErrorKind::StorageFull.into())),
                Ok(count) => {
                    self.written += count as u64;
                    data = &data[count..];
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Err(error) => return Err(self.failed(error)),
            }
        }
        Ok(())
    }

    /// Call it on success only.
    pub fn finish(mut self) -> Result<()> {
        self.truncate()?;
        let Some(replacement) = self.replacement.take() else {
            return Ok(());
        };
        replacement
            .commit(&mut self.file)
            .map_err(|error| Failure::io(format!("replace {}", self.name), error))
    }

    fn truncate(&mut self) -> Result<()> {
        if std::mem::take(&mut self.truncate_first) {
            self.file.set_len(0).map_err(|error| self.failed(error))?;
        }
        Ok(())
    }

    fn failed(&mut self, error: io::Error) -> Failure {
        self.reader_left = error.kind() == ErrorKind::BrokenPipe;
        let (name, written) = (&self.name, self.written);
        if self.reader_left {
            return Failure::setup(format!(
                "the reader of {name} closed it after {written} bytes"
            ));
        }
        Failure::io(format!("write {name} beyond {written} bytes"), error)
    }
}

/// Whether `path` is another name for standard output, as `/dev/stdout` is.
fn is_stdout(path: &Path) -> bool {
    let stdout = super::unbuffered(io::stdout()).and_then(|file| file.metadata());
    let (Ok(named), Ok(stdout)) = (fs::metadata(path), stdout) else {
        return false;
    };
    // Any number of things can go to /dev/null at once.
    let shareable = named.file_type().is_char_device() && !io::stdout().is_terminal();
    (named.dev(), named.ino()) == (stdout.dev(), stdout.ino()) && !shareable
}
