//! The commands of an unattended rig.

use std::fs;

use pindma_guest_tests::{Board, Outcome, need, read_text, write_text};

use crate::support::{allow_unconfined, as_tester, need_card, sh};

pub fn doctor_passes_and_writes_no_card_memory(board: &Board) -> Outcome {
    need_card(board)?;
    let written = || board.remote().counters().unwrap().bytes_to_card;
    let before = written();
    let text = sh(board, "pindma doctor $D --rate 100MB/s").exits(0).text();
    for check in [
        "module",
        "device",
        "link",
        "DMA engine",
        "interrupts",
        "memlock limit",
    ] {
        assert!(text.contains(&format!("passed  {check}: ")), "{text}");
    }
    assert_eq!(written(), before);
    Ok(())
}

pub fn doctor_tells_faults_apart(board: &Board) -> Outcome {
    need_card(board)?;
    let _allowed = allow_unconfined();
    as_tester(board, 8192, "pindma doctor $D --rate 1GB/s")
        .exits(5)
        .complains("memlock limit: ")
        .complains("ulimit -l");
    sh(board, "pindma doctor $D --fault lost-irq")
        .exits(7)
        .complains("interrupts: ");
    sh(board, "pindma doctor $D --memory cuda")
        .exits(5)
        .complains("CUDA: ");
    let node = board.node_path();
    sh(board, &format!("chmod 600 {}", node.display())).exits(0);
    let outsider = as_tester(board, 8192, "pindma doctor $D");
    board.await_node();
    outsider.exits(5).complains("join the group pindma");
    Ok(())
}

pub fn bench_latency_and_soak_run(board: &Board) -> Outcome {
    need_card(board)?;
    let _allowed = allow_unconfined();
    as_tester(board, 8192, "pindma bench $D --size 4K,1M --duration 10ms").exits(0);
    as_tester(board, 8192, "pindma soak $D --count 20 --seed 1").exits(0);
    as_tester(board, 8192, "pindma latency $D --priority 10")
        .exits(5)
        .complains("rtprio");
    let report = sh(
        board,
        "pindma latency $D --count 20 --period 20ms --cpu 0 --priority 10 --json",
    );
    assert_eq!(report.exits(0).json()["rounds"], 20);
    Ok(())
}

pub fn bind_and_unbind(board: &Board) -> Outcome {
    let rule = format!("/etc/udev/rules.d/90-pindma-{}.rules", board.address);
    as_tester(board, 8192, "pindma unbind $D")
        .exits(5)
        .complains("as root");
    sh(board, "pindma unbind $D").exits(0);
    assert!(!board.is_bound());
    sh(board, "pindma bind $D --persist").exits(0);
    assert!(board.is_bound());
    assert!(read_text(&rule).contains(&format!("KERNEL==\"{}\"", board.address)));
    sh(board, "pindma unbind $D --persist && pindma bind $D").exits(0);
    assert!(!fs::exists(&rule).unwrap());
    board.await_node();
    sh(board, "pindma bind -d 7f:00.0").exits(4);
    Ok(())
}

pub fn bind_asks_before_taking(board: &Board) -> Outcome {
    const STUB: &str = "/sys/bus/pci/drivers/pci-stub";
    need(fs::exists(STUB).unwrap(), "needs the module pci-stub")?;
    board.unbind();
    write_text(board.pci_file("driver_override"), "pci-stub");
    write_text(format!("{STUB}/bind"), &board.address);
    let asked = sh(board, "pindma bind $D");
    sh(board, "pindma bind $D --force").exits(0);
    board.await_node();
    asked.exits(6).complains("pci-stub").complains("--force");
    let port = board.pci_file("..").canonicalize().unwrap();
    let port = port.file_name().unwrap().display();
    for words in [
        format!("bind --force -d {port}"),
        format!("reprogram --force -d {port} -- true"),
    ] {
        sh(board, &format!("pindma {words}"))
            .exits(2)
            .complains("bridge");
    }
    Ok(())
}

/// `PINDMA_CYCLES` sets how many.
pub fn reprogram_cycles(board: &Board) -> Outcome {
    board.need_xdma()?;
    let cycles = std::env::var("PINDMA_CYCLES").map_or(2, |text| text.parse().unwrap());
    let absent = format!("test ! -e {}", board.pci_file("").display());
    for _ in 0..cycles {
        sh(
            board,
            &format!("pindma reprogram $D -- {absent} && pindma selftest $D --size 4K"),
        )
        .exits(0);
    }
    board.await_node();
    Ok(())
}

pub fn reprogram_restores_after_a_failure(board: &Board) -> Outcome {
    board.need_xdma()?;
    write_text(
        "/tmp/other.toml",
        "format = 1\n[design_id]\nregister = '0:0'\nvalue = 0x1234",
    );
    for (words, code, complaint) in [
        ("-- sh -c 'echo noise; exit 3'", 9, "exit status: 3"),
        ("-- no-such-programmer", 9, "cannot be run"),
        ("-- sh -c 'kill -INT $PPID'", 130, "interrupted"),
        ("--board other.toml -- true", 5, "expects 0x00001234"),
    ] {
        let ran = sh(board, &format!("pindma reprogram $D --json {words}"));
        assert_eq!(
            ran.exits(code).complains(complaint).json()["restored"],
            true
        );
        board.await_node();
    }
    Ok(())
}

pub fn reprogram_reports_a_board_that_stays_away(board: &Board) -> Outcome {
    board.need_xdma()?;
    // The rig's board stays away until it is plugged in again.
    let unplug = "qemu-monitor device_del board0; while qemu-monitor info pci | grep -q board0; do sleep 0.2; done";
    let blank = sh(
        board,
        &format!("pindma reprogram $D --timeout 1s -- timeout 60 sh -c '{unplug}'"),
    );
    sh(
        board,
        "pindma reprogram $D --timeout 1m -- qemu-monitor plug board0",
    )
    .exits(0);
    board.await_node();
    blank.exits(8).complains("did not come back");
    Ok(())
}
