//! `pindma bench`: throughput by transfer size.

use std::time::{Duration, Instant};

use clap::Args;
use pindma::sim::Profile;
use pindma::{Buffer, Channel, Request};
use serde::Serialize;

use crate::options::Options;
use crate::report::Verdict;
use crate::session::Session;
use crate::trial::{Case, Lane, Route, Trial, together};
use crate::units::{self, per_second, show_rate, show_size};
use crate::{Failure, Report, Result, machine, signals};

/// In flight each way by default, so that both ways fit the usual memlock limit.
const QUEUED_BYTES: usize = 2 << 20;

#[derive(Args)]
pub struct Arguments {
    /// The sizes of transfer
    #[arg(long = "size", value_name = "SIZE", value_delimiter = ',', default_value = "4K,16K,64K,256K,1M", value_parser = units::buffer_size)]
    sizes: Vec<usize>,
    /// The least time for each measurement
    #[arg(long, value_name = "TIME", default_value = "200ms", value_parser = units::duration)]
    duration: Duration,
    /// The transfers kept queued [default: 2 MiB of them, from 2 to 16]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    depth: Option<u16>,
    /// The pair of DMA channels
    #[arg(long, default_value_t = 0)]
    channel: usize,
    /// Exit 3 unless each direction reaches this at some size
    #[arg(long, value_name = "RATE", value_parser = units::rate)]
    min_rate: Option<u64>,
}

/// Bytes per second. A loopback cannot run one direction alone.
#[derive(Default, Serialize)]
struct Row {
    size: usize,
    depth: usize,
    to_card: Option<u64>,
    from_card: Option<u64>,
    /// Each way, with both running.
    duplex: Option<u64>,
}

pub fn run(arguments: &Arguments, options: &Options, report: &mut Report) -> Result<()> {
    let session = Session::open(options, Profile::Generic, report)?;
    let (xdma, memory) = session.start(report)?;
    let mut trial = Trial::new(&session, &xdma, memory, fastrand::u32(..))?;
    trial.route.check_lane(&xdma, arguments.channel)?;
    let sizes = trial
        .route
        .fixed_len()
        .map_or_else(|| arguments.sizes.clone(), |len| vec![len]);
    let mut rows = Vec::new();
    for size in sizes {
        let name = show_size(size as u64);
        if matches!(&trial.route, Route::Card(scratch) if size as u64 > (scratch.end - scratch.start) / 2)
        {
            report.skip(&name, "two of them do not fit the card's memory");
        } else if report
            .check(&name, |_| measure(&mut trial, arguments, size, &mut rows))
            .is_some()
        {
            break;
        }
    }
    report.set("bytes", trial.bytes);
    report.set("results", &rows);
    if arguments.min_rate.is_some() {
        report.check("--min-rate", |_| {
            let best = |rate: fn(&Row) -> Option<u64>| rows.iter().filter_map(rate).max();
            let alone = [best(|row| row.to_card), best(|row| row.from_card)];
            let slower = alone
                .into_iter()
                .flatten()
                .min()
                .or(best(|row| row.duplex))
                .unwrap_or(0);
            Failure::check_min_rate(slower, arguments.min_rate)?;
            Ok(Verdict::Passed(show_rate(slower)))
        });
    }
    report.sum_up_checks()?;
    if rows.is_empty() {
        return Err(Failure::usage(
            "no size fits the card's memory; give a smaller --size",
        ));
    }
    Ok(())
}

fn measure(
    trial: &mut Trial,
    arguments: &Arguments,
    size: usize,
    rows: &mut Vec<Row>,
) -> Result<Verdict> {
    // The speed of wrong data is worth nothing.
    trial.trip(&Case {
        lane: arguments.channel,
        ..Case::of(size)
    })?;
    let mut lane = trial.lane(arguments.channel)?;
    let size = size.next_multiple_of(lane.multiples().1);
    let depth = arguments
        .depth
        .map_or((QUEUED_BYTES / size).clamp(2, 16), usize::from);
    machine::check_fits(2 * depth as u128 * size as u128)?;
    let _running = trial
        .route
        .restart(trial.session, arguments.channel, size)?;
    let Lane { to_card, from_card } = lane;
    let [out, back] = trial.route.places();
    let mut sender = to_card
        .map(|channel| Pump::new(trial, channel, out, size, depth))
        .transpose()?;
    let mut receiver = Pump::new(trial, from_card, back, size, depth)?;
    let mut row = Row {
        size,
        depth,
        ..Row::default()
    };
    let rate = |run: &mut dyn FnMut(u64) -> Result<()>| sustained(size, arguments.duration, run);
    if !matches!(trial.route, Route::Loopback) {
        row.to_card = sender
            .as_mut()
            .map(|sender| rate(&mut |count| sender.run(count)))
            .transpose()?;
        row.from_card = Some(rate(&mut |count| receiver.run(count))?);
    }
    if let Some(sender) = &mut sender {
        row.duplex = Some(rate(&mut |count| {
            together(|| sender.run(count), || receiver.run(count)).map(drop)
        })?);
    }
    trial.bytes += receiver.moved + sender.map_or(0, |sender| sender.moved);
    let rates = [
        ("to the card", row.to_card),
        ("from it", row.from_card),
        ("each way at once", row.duplex),
    ];
    let texts = rates
        .into_iter()
        .filter_map(|(way, rate)| Some(format!("{} {way}", show_rate(rate?))));
    rows.push(row);
    Ok(Verdict::Passed(Vec::from_iter(texts).join(", ")))
}

/// Runs ever more transfers until one batch lasts long enough; the earlier ones warm up. Counts are
/// set beforehand because the two ends of a loopback must agree on them.
fn sustained(size: usize, least: Duration, run: &mut dyn FnMut(u64) -> Result<()>) -> Result<u64> {
    let mut count = 1;
    loop {
        let started = Instant::now();
        run(count)?;
        let time = started.elapsed();
        if time >= least {
            return Ok(per_second(count * size as u64, time));
        }
        let growth = (1.2 * least.div_duration_f64(time)).min(10.0);
        count = (count as f64 * growth).ceil() as u64;
    }
}

/// A channel that is kept full.
struct Pump {
    channel: Channel,
    request: Request,
    free: Vec<Buffer>,
    moved: u64,
}

impl Pump {
    fn new(
        trial: &Trial,
        channel: Channel,
        request: Request,
        size: usize,
        depth: usize,
    ) -> Result<Self> {
        let filled = |_| trial.pattern.fill(trial.pinned(size)?, 0..size, 0);
        let free = (0..depth).map(filled).collect::<Result<_>>()?;
        Ok(Self {
            channel,
            request,
            free,
            moved: 0,
        })
    }

    fn run(&mut self, mut count: u64) -> Result<()> {
        while count > 0 || self.channel.pending() > 0 {
            signals::check()?;
            while count > 0
                && let Some(buffer) = self.free.pop()
            {
                self.channel.submit(buffer, self.request.clone())?;
                count -= 1;
            }
            let done = self.channel.wait()?;
            // A source that cannot be restarted may begin in the middle of a packet.
            if done.bytes != done.buffer.len() && self.moved > 0 {
                return Err(Failure::bad_data(format!(
                    "a packet had only {} bytes",
                    done.bytes
                )));
            }
            self.moved += done.bytes as u64;
            self.free.push(done.buffer);
        }
        Ok(())
    }
}
