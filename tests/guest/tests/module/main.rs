//! The module, through its raw interface. Each of these takes moments.

mod access;
mod bars;
mod claims;
mod dma;
mod edu;
mod errors;
mod interrupts;
mod lifetime;
mod loss;
mod parking;

fn main() {
    let groups = [
        access::TESTS,
        bars::TESTS,
        claims::TESTS,
        dma::TESTS,
        edu::TESTS,
        errors::TESTS,
        interrupts::TESTS,
        lifetime::TESTS,
        loss::TESTS,
        parking::TESTS,
    ];
    pindma_guest_tests::run(&groups.concat())
}
