use std::process::{Child, Command, Output, Stdio};

use pindma_guest_tests::{Board, Outcome, Parameter, eventually, need};
use serde_json::Value;

/// Starts a shell script, in which `$D` is the option that names the board.
pub fn start(board: &Board, script: &str) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir("/tmp");
    shell.env("D", format!("--device={}", board.address));
    shell.stdout(Stdio::piped()).stderr(Stdio::piped());
    shell.spawn().unwrap()
}

pub fn sh(board: &Board, script: &str) -> Ran {
    Ran(start(board, script).wait_with_output().unwrap())
}

/// Runs a script as a member of group `pindma`, who may lock this many KiB.
pub fn as_tester(board: &Board, memlock_kib: u32, script: &str) -> Ran {
    sh(
        board,
        &format!("ulimit -l {memlock_kib}; su tester -c '{script}'"),
    )
}

/// Lets `tester` use the board with or without an IOMMU.
pub fn allow_unconfined() -> Parameter {
    Parameter::set("allow_unconfined", "1")
}

pub fn info(board: &Board) -> Value {
    sh(board, "pindma info $D --json").exits(0).json()
}

pub fn need_card(board: &Board) -> Outcome {
    board.need_xdma()?;
    let size = info(board)["card_memory"]["size"].as_u64();
    need(size > Some(1 << 30), "needs a board with much card memory")
}

/// Starts a read that would take minutes, and returns once data is moving.
pub fn endless_read(board: &Board) -> Child {
    let moved = || board.remote().counters().unwrap().bytes_to_host;
    let before = moved();
    board.remote().inject(pindma_sim::FaultKind::Slow).unwrap();
    let child = start(board, "exec pindma read $D --json /dev/null");
    eventually("data moves", || moved() > before);
    child
}

pub struct Ran(pub Output);

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let stderr = String::from_utf8_lossy(&self.0.stderr);
        assert_eq!(
            self.0.status.code(),
            Some(code),
            "{:.4000}\n{stderr}",
            self.text()
        );
        self
    }

    #[track_caller]
    pub fn complains(self, words: &str) -> Self {
        let stderr = String::from_utf8_lossy(&self.0.stderr);
        assert!(stderr.contains(words), "no {words:?} in: {stderr}");
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.stdout).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.0.stdout).unwrap()
    }
}
