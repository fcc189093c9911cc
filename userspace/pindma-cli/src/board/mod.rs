//! Board files: what cannot be probed about a design. `docs/board-files.md` describes them.

mod logic;
mod tables;
mod values;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use logic::RunningSource;
pub use tables::{Board, Sink, Source};
pub use values::{PciId, RegisterAddress, RegisterWrite};

use crate::session::Session;
use crate::{Failure, Result};

const LARGEST_FILE: u64 = 64 << 10;

/// Their PCI IDs are theirs alone.
const REFERENCE_BOARDS: [&str; 2] = [
    include_str!("../../boards/picoevb.toml"),
    include_str!("../../boards/k800.toml"),
];

/// They share Xilinx's IDs with real designs, whose user registers must not be read blindly.
const EMULATED_BOARDS: [&str; 4] = [
    include_str!("../../boards/sim-generic.toml"),
    include_str!("../../boards/sim-stream.toml"),
    include_str!("../../boards/sim-loopback.toml"),
    include_str!("../../boards/sim-camera.toml"),
];

pub fn load(path: &Path) -> Result<Board> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| Failure::io(format!("read the board file {name}"), error))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(Failure::usage(format!(
            "{name} is too long for a board file, at over 64 KiB"
        )));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| Failure::usage(format!("{name} is not UTF-8 text; save it as UTF-8")))?;
    let mut board = parse(&name, &text)?;
    board.name.get_or_insert(name);
    Ok(board)
}

/// The built-in file that fits the device, if one does.
pub fn built_in(session: &Session) -> Result<Option<Board>> {
    let function = &session.info.function;
    let emulated = EMULATED_BOARDS.iter().filter(|_| function.emulated);
    for text in REFERENCE_BOARDS.iter().chain(emulated) {
        let board = parse("a built-in board file", text)?;
        if board.check_ids(function).is_err() {
            continue;
        }
        match &board.design_id {
            Some(id) if id.check(session.register(id.register)?.read()?).is_err() => {}
            _ => return Ok(Some(board)),
        }
    }
    Ok(None)
}

fn parse(name: &str, text: &str) -> Result<Board> {
    #[derive(Deserialize)]
    struct Header {
        format: Option<values::Format>,
    }
    // The version first, since a newer file's keys would be a misleading thing to complain of.
    if deserialize::<Header>(name, text)?.format.is_none() {
        return Err(Failure::usage(format!(
            "{name} is no board file: it must start with `format = 1`"
        )));
    }
    deserialize(name, text)
}

fn deserialize<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    let refuse = |key: Option<String>, error: &toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start.min(text.len()));
        let before = text.as_bytes()[..start].iter();
        let index = before.filter(|&&byte| byte == b'\n').count();
        // A line that is not TOML has no key, so quote it.
        let line = || format!("{:?}", text.lines().nth(index).unwrap_or_default().trim());
        let place = match key.unwrap_or_else(line).as_str() {
            "." => String::new(),
            key => format!(" {key:.80}:"),
        };
        Failure::usage(format!(
            "{name}, line {}:{place} {}",
            index + 1,
            error.message()
        ))
    };
    let document = toml::Deserializer::parse(text).map_err(|error| refuse(None, &error))?;
    serde_path_to_error::deserialize(document)
        .map_err(|error| refuse(Some(error.path().to_string()), error.inner()))
}
