//! `pindma reprogram`: loads a new design with no reboot.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use clap::Args;
use pindma::{Device, Function, Link};

use crate::board::{self, Board};
use crate::options::Options;
use crate::pci::{self, Slot};
use crate::report::Verdict;
use crate::session::Session;
use crate::{Exit, Failure, Report, Result, signals};

const RESCAN_EVERY: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Arguments {
    /// Take the board from another driver, or from the process that has claimed it
    #[arg(long)]
    force: bool,
    /// The programmer and its arguments, such as: openFPGALoader top.bit
    #[arg(last = true, required = true, value_name = "COMMAND")]
    programmer: Vec<OsString>,
}

pub fn run(arguments: &Arguments, options: &Options, report: &mut Report) -> Result<()> {
    let board = options.board.as_deref().map(board::load).transpose()?;
    let slot = Slot::named(options)?;
    slot.describe(options, report)?;
    pci::need_module()?;
    let rescan = slot.rescan_file();
    let old_link = slot.function()?.and_then(|function| function.link);
    // A board that an earlier attempt left blank is absent, and needs the programmer all the more.
    if slot.is_present() {
        slot.need_endpoint()?;
        if !arguments.force {
            slot.need_free()?;
        }
        slot.remove()?;
        report.say(format!("removed {}", slot.0));
    }
    let programmed = program(&arguments.programmer, options.json);
    // Whatever became of the programmer, or of Ctrl-C, the board is brought back if it can be.
    let restored = restore(slot, &rescan, options.timeout);
    report.set("restored", restored.is_ok());
    signals::check()?;
    match (programmed, restored) {
        (Err(failure), Ok(())) => Err(Failure::new(
            failure.exit,
            format!("{failure}; the board is back and bound"),
        )),
        (Err(failure), Err(lost)) => Err(Failure::new(
            failure.exit,
            format!("{failure}; then {lost}"),
        )),
        (Ok(()), restored) => restored.and_then(|()| check(slot, board, old_link, options, report)),
    }
}

fn program(words: &[OsString], stdout_has_json: bool) -> Result<()> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if stdout_has_json {
        command.stdout(std::io::stderr());
    }
    let problem = match command.status() {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => format!("failed ({status})"),
        Err(error) => format!("cannot be run: {error}"),
    };
    Err(Failure::new(
        Exit::Programmer,
        format!("the programmer {} {problem}", words[0].display()),
    ))
}

fn restore(slot: Slot, rescan: &Path, timeout: Duration) -> Result<()> {
    let started = Instant::now();
    pci::write(rescan, "1")?;
    while !slot.is_present() {
        if started.elapsed() >= timeout || signals::arrived() {
            return Err(Failure::new(
                Exit::DeviceLost,
                format!(
                    "{} did not come back within {timeout:?}: check that the design has a PCIe core. If \
                 it has, rebind the host's PCIe controller (a Jetson turns off one that had no link \
                 at boot), or write the design to flash and cycle the power",
                    slot.0
                ),
            ));
        }
        std::thread::sleep(RESCAN_EVERY);
        pci::write(rescan, "1")?;
    }
    // The rule of `bind --persist` may be binding it too.
    pci::await_udev();
    slot.bind()?;
    pci::await_udev();
    Ok(())
}

fn check(
    slot: Slot,
    board: Option<Board>,
    old_link: Option<Link>,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let mut session = Session::around(Device::open(&slot.0.to_string())?, board, options, report)?;
    report.say(format!("{} is back as {}", slot.0, session.title()));
    report.check("design", |report| {
        session.identify(report)?;
        Ok(
            match session
                .board
                .design_id
                .as_ref()
                .is_some_and(|id| id.value.is_some())
            {
                true => Verdict::Passed(session.board.name.clone().unwrap_or_default()),
                false => Verdict::Skipped("no board file gives a [design_id] value".into()),
            },
        )
    });
    report.check("link", |_| link(&session.info.function, old_link));
    report.sum_up_checks()
}

/// A new design may offer less than the old one, so only a link below both is a failure.
fn link(function: &Function, old: Option<Link>) -> Result<Verdict> {
    let Some(link) = function.link else {
        return Ok(Verdict::Skipped("the function reports no PCIe link".into()));
    };
    let Some((old, best)) = old.zip(function.max_link) else {
        return Ok(Verdict::Passed(link.to_string()));
    };
    if link.generation < old.generation.min(best.generation)
        || link.lanes < old.lanes.min(best.lanes)
    {
        return Err(Failure::setup(format!(
            "it came back as {link}, but was {old}; rebind the host's PCIe controller, or cycle the power"
        )));
    }
    Ok(Verdict::Passed(link.to_string()))
}
