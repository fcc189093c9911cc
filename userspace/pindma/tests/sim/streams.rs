use std::time::Duration;

use pindma::sim::{Config, Profile};
use pindma::{ErrorKind, PacketStart, Request, WaitMode};

use crate::support::*;

#[test]
fn packets_keep_their_lengths_through_a_loopback() {
    for bus in [Bus::Contiguous, Bus::Scattered] {
        let rig = Rig::new(Profile::Loopback, bus);
        let (mut out, mut back) = (rig.xdma.to_card(0).unwrap(), rig.xdma.from_card(0).unwrap());
        for len in [1, 64, 4096, 4097, 16 << 10, 100_001, 128 << 10] {
            back.submit(host(128 << 10), Request::stream()).unwrap();
            out.transfer(filled(len as u64, len), Request::stream())
                .unwrap();
            let got = back.wait().unwrap();
            assert_eq!(
                (got.bytes, got.end_of_packet, got.packets_lost),
                (len, true, 0),
                "{bus:?}"
            );
            assert!(got.buffer[..len] == noise(len as u64, len));
        }
    }
}

#[test]
fn a_packet_longer_than_its_buffer_carries_on_in_the_next() {
    let rig = Rig::new(Profile::Stream, Bus::Contiguous);
    let mut channel = rig.xdma.from_card(0).unwrap();
    rig.start_source(4097, 2);
    let mut seen = Vec::new();
    for _ in 0..4 {
        let got = channel.transfer(host(4096), Request::stream()).unwrap();
        seen.push((got.bytes, got.packet_start, got.end_of_packet));
    }
    let expected = [
        (4096, PacketStart::Unknown, false),
        (1, PacketStart::No, true),
        (4096, PacketStart::Yes, false),
        (1, PacketStart::No, true),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn packets_shifted_by_a_short_one_are_counted_and_the_rest_arrive_whole() {
    const SLOT: usize = 16 << 10;
    let mut config = Config::new(Profile::Stream);
    config.packet_lengths = [[SLOT as u32, 5000].as_slice(), &[SLOT as u32; 30]].concat();
    let rig = Rig::with(config, Bus::Scattered, |_| {});
    let mut channel = rig.xdma.from_card(0).unwrap();
    for _ in 0..6 {
        channel.submit(host(SLOT), Request::stream()).unwrap();
    }
    rig.start_source(SLOT, 0);
    eventually("all 24 descriptors are used", || {
        rig.board().counters().bytes_to_host >= 5 * SLOT as u64 + 5000 + 8192
    });
    assert!(channel.wait().unwrap().buffer[..] == packet(0, SLOT));
    let short = channel.wait().unwrap();
    assert!(short.buffer[..short.bytes] == packet(1, 5000));

    // Packets 2 to 5 fell in the wrong places, and 6 was cut in two by the stop.
    let rest = channel.wait().unwrap();
    assert_eq!(
        (rest.packets_lost, rest.packet_start, rest.end_of_packet),
        (4, PacketStart::No, true)
    );
    assert!(rest.buffer[..rest.bytes] == packet(6, SLOT)[8192..]);
    for number in 7..10 {
        let whole = channel.wait().unwrap();
        assert_eq!(
            (whole.packets_lost, whole.packet_start),
            (0, PacketStart::Yes)
        );
        assert!(whole.buffer[..] == packet(number, SLOT));
    }
}

#[test]
fn an_idle_source_is_named_as_the_cause() {
    let rig = Rig::new(Profile::Stream, Bus::Contiguous);
    let mut channel = rig.xdma.from_card(0).unwrap();
    channel.set_wait(patient(WaitMode::Interrupt).timeout(Duration::from_millis(100)));
    let failure = channel.transfer(host(4096), Request::stream()).unwrap_err();
    assert_eq!(
        (failure.error.kind(), failure.bytes),
        (ErrorKind::Timeout, 0)
    );
    assert!(failure.to_string().contains("source"), "{failure}");
}

#[test]
fn a_stream_refuses_what_the_core_would_overrun() {
    let rig = Rig::new(Profile::Stream, Bus::Contiguous);
    let mut channel = rig.xdma.from_card(0).unwrap();
    for request in [
        Request::stream().range(0..100),
        Request::stream().range(1..65),
        Request::at(0),
    ] {
        assert_eq!(
            channel
                .transfer(host(4096), request)
                .unwrap_err()
                .error
                .kind(),
            ErrorKind::InvalidInput
        );
    }
}
