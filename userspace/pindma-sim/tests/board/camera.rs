use crate::bench::*;
use pindma_sim::{IrqMode, Profile};
use std::time::{Duration, Instant};

const FRAMES: u64 = 0x1018;
const ACKNOWLEDGE: u64 = 0x1028;
const FRAME_LEN: u32 = 100_003;
const STRIDE: u32 = 1_000_000;

fn start_camera(bench: &Bench, period: u32, limit: u32) {
    let settings = [
        (0x08, FRAME_LEN),
        (0x0c, period),
        (0x10, limit),
        (0x20, STRIDE),
        (0x24, 3),
        (0x04, 1),
    ];
    for (register, value) in settings {
        bench.write_user(0x1000 + register, value);
    }
}

#[test]
fn the_default_is_4k_at_60_frames_a_second() {
    let bench = Bench::new(Profile::Camera);
    assert_eq!(bench.read_user(0).to_be_bytes(), *b"CAMR");
    assert_eq!(
        [0x1008, 0x100c].map(|at| bench.read_user(at)),
        [3840 * 2160 * 2, 16_666_667]
    );
}

#[test]
fn paced_frames_rotate_and_their_interrupts_collapse() {
    let bench = Bench::new(Profile::Camera);
    let interrupts = bench.listen(IrqMode::Msi(1));
    bench.write(0x2004, 1);
    let start = Instant::now();
    start_camera(&bench, 10_000_000, 5);
    eventually(|| bench.read_user(FRAMES) == 5);
    assert!(start.elapsed() >= Duration::from_millis(50));
    for (buffer, frame) in [3, 4, 2].into_iter().enumerate() {
        let mut data = vec![0; FRAME_LEN as usize];
        bench
            .board
            .peek(buffer as u64 * u64::from(STRIDE), &mut data);
        assert!(data == pattern(frame, data.len()), "buffer {buffer}");
    }
    assert_eq!((interrupts.try_iter().count(), bench.read(0x2048)), (1, 1));
    bench.write_user(ACKNOWLEDGE, 1);
    pause();
    assert_eq!((bench.read_user(FRAMES), bench.read(0x2048)), (5, 0));
}

#[test]
fn on_demand_a_frame_waits_until_the_last_was_acknowledged_and_read() {
    let bench = Bench::new(Profile::Camera);
    start_camera(&bench, 0, 0);
    for frame in 0..4 {
        eventually(|| bench.read_user(FRAMES) == frame + 1);
        let acknowledge = || bench.write_user(ACKNOWLEDGE, 1);
        let read = || {
            bench.run(
                C2H,
                &[bench.to_host((frame % 3 * STRIDE).into(), DATA, FRAME_LEN, STOP)],
            );
            assert!(
                bench.load(DATA, FRAME_LEN as usize) == pattern(frame.into(), FRAME_LEN as usize)
            );
        };
        let mut steps: [&dyn Fn(); 2] = [&acknowledge, &read];
        steps.rotate_left(frame as usize % 2);
        steps[0]();
        pause();
        assert_eq!(bench.read_user(FRAMES), frame + 1);
        steps[1]();
    }
}
