//! What `doctor`, `bind` and `reprogram` do with no PCI bus. The rest is in the guest's tests.

use crate::support::{Place, run};

#[test]
fn doctor_weighs_the_link_against_the_rate() {
    assert!(
        run("doctor -d sim --rate 3.5GB/s")
            .exits(0)
            .text()
            .contains("Gen3 x4 carries at most 3.60 GB/s")
    );
    run("doctor -d sim:picoevb --rate 500MB/s")
        .exits(3)
        .complains("Gen2 x1");
}

#[test]
fn doctor_sees_a_lost_interrupt_and_a_missing_board() {
    run("doctor -d sim --fault lost-irq")
        .exits(7)
        .complains("--wait poll");
    run("doctor -d sim:nonesuch").exits(4).complains("device: ");
}

#[test]
fn the_board_in_process_cannot_be_bound_or_reprogrammed() {
    let place = Place::new();
    for words in [
        "bind -d sim",
        "unbind -d sim",
        "reprogram -d sim -- touch ran",
    ] {
        place.run(words).exits(2).complains("no PCI bus");
    }
    assert!(place.names().is_empty());
}
