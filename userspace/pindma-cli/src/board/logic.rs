//! Driving the source and the sink that a board file describes.

use std::time::{Duration, Instant};

use super::{RegisterAddress, RegisterWrite, Sink, Source};
use crate::session::Session;
use crate::{Failure, Result, signals};

/// A source that has been started. Dropping it stops it.
pub struct RunningSource<'a> {
    session: &'a Session<'a>,
    stop: Vec<RegisterWrite>,
}

impl Source {
    pub fn register_of(&self, channel: usize, register: RegisterAddress) -> RegisterAddress {
        register.shifted(channel * self.channel_stride.0 as usize)
    }

    fn writes_for(&self, channel: usize, writes: &[RegisterWrite]) -> Vec<RegisterWrite> {
        let shift = channel * self.channel_stride.0 as usize;
        writes.iter().map(|write| write.shifted(shift)).collect()
    }

    /// Stops the source, which a killed run may have left going, and sets what can be set.
    pub fn prepare(
        &self,
        session: &Session,
        channel: usize,
        size: u32,
        period_ns: Option<u32>,
    ) -> Result<()> {
        let settings = [
            (self.frame_size_register, Some(size)),
            (self.period_register, period_ns),
        ];
        let mut writes = self.stop.clone();
        for (register, value) in settings {
            writes.extend(
                register
                    .zip(value)
                    .map(|(register, value)| RegisterWrite { register, value }),
            );
        }
        session.write_registers(self.writes_for(channel, &writes))
    }

    pub fn run<'a>(&self, session: &'a Session, channel: usize) -> Result<RunningSource<'a>> {
        let stop = self.writes_for(channel, &self.stop);
        let running = RunningSource { session, stop };
        session.write_registers(self.writes_for(channel, &self.start))?;
        Ok(running)
    }
}

impl Drop for RunningSource<'_> {
    fn drop(&mut self) {
        if let Err(failure) = self.session.write_registers(self.stop.drain(..)) {
            log::debug!("cannot stop the source: {failure}");
        }
    }
}

impl Sink {
    pub fn restart(&self, session: &Session, channel: usize) -> Result<()> {
        let shift = channel * self.channel_stride.0 as usize;
        session.write_registers(self.restart.iter().map(|write| write.shifted(shift)))
    }

    /// Fails unless the sink has had exactly `frames` frames since its restart, all of them right.
    pub fn check(&self, session: &Session, channel: usize, frames: u64) -> Result<()> {
        /// The last frame may still be in a FIFO when its DMA completes.
        const SETTLE: Duration = Duration::from_millis(100);
        let shift = channel * self.channel_stride.0 as usize;
        let counter = session.register(self.frame_counter.shifted(shift))?;
        let started = Instant::now();
        while counter.read()? != frames as u32 && started.elapsed() < SETTLE {
            signals::check()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        let seen = counter.read()?;
        match session
            .register(self.error_counter.shifted(shift))?
            .read()?
        {
            0 if seen == frames as u32 => Ok(()),
            bad => Err(Failure::bad_data(format!(
                "the sink of channel {channel} counted {seen} frames of {frames} sent, and {bad} with wrong data"
            ))),
        }
    }
}
