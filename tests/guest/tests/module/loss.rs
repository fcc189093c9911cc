//! Losing the device in mid-stream, with BARs mapped.

use nix::errno::Errno;
use pindma_guest_tests::raw::survive_loss;
use pindma_guest_tests::raw::xdma::{self, Engine};
use pindma_guest_tests::*;
use pindma_sim::FaultKind;
use pindma_sys::*;

pub const TESTS: &[Test] = tests![
    unbind,
    remove_and_rescan,
    an_outside_reset,
    a_non_fatal_pcie_error,
    a_fatal_pcie_error,
    a_dead_link_parks_until_it_returns,
    an_old_file_notices_a_silent_reset,
];

fn unbind(board: &Board) -> Outcome {
    survive_loss(
        board,
        PINDMA_LOSS_REMOVED,
        || board.unbind(),
        || board.bind(),
    )
}

fn remove_and_rescan(board: &Board) -> Outcome {
    survive_loss(
        board,
        PINDMA_LOSS_REMOVED,
        || board.remove_and_rescan(),
        || (),
    )
}

fn an_outside_reset(board: &Board) -> Outcome {
    let reset = || write_text(board.pci_file("reset"), "1");
    survive_loss(board, PINDMA_LOSS_RESET, reset, || ())
}

fn pcie_error(board: &Board, error: &str) -> Outcome {
    let inject = || _ = command(&["qemu-monitor", "pcie_aer_inject_error", "port0", error]);
    survive_loss(board, PINDMA_LOSS_PCIE_ERROR, inject, || ())
}

fn a_non_fatal_pcie_error(board: &Board) -> Outcome {
    pcie_error(board, "POISON_TLP")
}

fn a_fatal_pcie_error(board: &Board) -> Outcome {
    pcie_error(board, "MALF_TLP")
}

fn an_old_file_notices_a_silent_reset(board: &Board) -> Outcome {
    board.need_xdma()?;
    let node = board.claimed();
    let status = node.status();
    board.forget_configuration();
    assert_eq!(node.reset(), Err(Errno::ENODEV));
    assert_eq!(status.read().loss, PINDMA_LOSS_RESET);
    Engine::new(board).round_trip(11);
    Ok(())
}

/// Nobody tells the module. The owner sees all ones, and the next open sees the reset.
fn a_dead_link_parks_until_it_returns(board: &Board) -> Outcome {
    // Older kernels use up the saved configuration when they restore it, as after this reset.
    write_text(board.pci_file("reset"), "1");
    let (engine, _memory) = Engine::streaming(board)?;
    let status = engine.node.status();
    board.remote().inject(FaultKind::LinkDown).unwrap();
    assert_eq!(engine.bar.read(xdma::IDENTIFIER), u32::MAX);
    assert_eq!(engine.node.reset(), Err(Errno::EIO));
    assert_eq!(engine.node.release(), Ok(true));
    for flags in [0, PINDMA_CLAIM_TAKE_OVER] {
        assert_eq!(xdma::claim(&board.open(), flags, 64), Err(Errno::ENODEV));
    }

    board.remote().clear().unwrap();
    board.forget_configuration();
    Engine::new(board).round_trip(1);
    assert_eq!(board.number("parked_bytes"), 0);
    assert_eq!(status.read().loss, PINDMA_LOSS_RESET);
    Ok(())
}
