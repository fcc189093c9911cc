//! `pindma completions` and `pindma manual`: the help, in the forms that a package installs.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::{Cli, Failure, Report, Result};

#[derive(Args)]
pub struct Completions {
    /// The shell that will read them
    shell: Shell,
}

#[derive(Args)]
pub struct Manual {
    /// Receives pindma.1, and a page for each command
    directory: PathBuf,
}

pub fn completions(arguments: &Completions, report: &mut Report) -> Result<()> {
    report.give_stdout_to_data()?;
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "pindma", &mut script);
    io::stdout()
        .write_all(&script)
        .map_err(|error| Failure::io("print the completions", error))
}

pub fn manual(Manual { directory }: &Manual) -> Result<()> {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .map_err(|error| Failure::io(format!("write to {}", directory.display()), error))
}
