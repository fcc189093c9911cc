//! Times pin and map, and their undoing, against vfio-pci on the same device and IOMMU.
//!
//! Run it on `edu`, where QEMU sends no message for each page:
//! `tests/vm --release --board edu --iommu intel --memory 3G --module vfio_pci
//! --module vfio_iommu_type1 --module-param vfio_iommu_type1.allow_unsafe_interrupts=1
//! -- guest-map-bench`

use nix::errno::Errno;
use nix::libc;
use pindma_guest_tests::raw::Memory;
use pindma_guest_tests::{Board, write_text};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Instant;

const SIZES_MIB: [usize; 3] = [16, 128, 1024];
const RUNS: usize = 5;

const VFIO_SET_IOMMU: u32 = 0x3b66;
const VFIO_GROUP_SET_CONTAINER: u32 = 0x3b68;
const VFIO_IOMMU_MAP_DMA: u32 = 0x3b71;
const VFIO_IOMMU_UNMAP_DMA: u32 = 0x3b72;
const VFIO_TYPE1V2_IOMMU: u64 = 3;
const VFIO_READ_AND_WRITE: u64 = 3;
const IOVA: u64 = 1 << 32;

/// The median milliseconds of `map` and of `unmap`.
fn time<H>(memory: &Memory, map: impl Fn(&Memory) -> H, unmap: impl Fn(H)) -> [f64; 2] {
    let runs = [(); RUNS].map(|()| {
        let start = Instant::now();
        let handle = map(memory);
        let mapped = start.elapsed();
        unmap(handle);
        [mapped, start.elapsed() - mapped]
    });
    [0, 1].map(|column| {
        let mut times = runs.map(|run| run[column]);
        times.sort();
        times[RUNS / 2].as_secs_f64() * 1e3
    })
}

fn ioctl(file: &File, request: u32, argument: u64) {
    // SAFETY: each caller passes what its request takes.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument) }).unwrap();
}

fn time_pindma(board: &Board, buffers: &[(&str, Memory)]) -> Vec<[f64; 2]> {
    let node = board.claimed();
    let map = |memory: &Memory| node.map(memory).unwrap();
    let unmap = |handle| node.unmap(handle).unwrap();
    buffers
        .iter()
        .map(|buffer| time(&buffer.1, map, unmap))
        .collect()
}

fn time_vfio(board: &Board, buffers: &[(&str, Memory)]) -> Vec<[f64; 2]> {
    board.unbind();
    write_text(board.pci_file("driver_override"), "vfio-pci");
    write_text("/sys/bus/pci/drivers_probe", &board.address);
    let open = |path: &str| File::options().read(true).write(true).open(path).unwrap();
    let number = board.pci_file("iommu_group").read_link().unwrap();
    let group = open(&format!(
        "/dev/vfio/{}",
        number.file_name().unwrap().display()
    ));
    let container = open("/dev/vfio/vfio");
    let fd = container.as_raw_fd();
    ioctl(&group, VFIO_GROUP_SET_CONTAINER, &raw const fd as u64);
    ioctl(&container, VFIO_SET_IOMMU, VFIO_TYPE1V2_IOMMU);

    let map = |memory: &Memory| {
        let size = memory.size() as u64;
        let request = [VFIO_READ_AND_WRITE << 32 | 32, memory.address(), IOVA, size];
        ioctl(&container, VFIO_IOMMU_MAP_DMA, request.as_ptr() as u64);
        size
    };
    let unmap = |size| {
        ioctl(
            &container,
            VFIO_IOMMU_UNMAP_DMA,
            [24, IOVA, size].as_mut_ptr() as u64,
        )
    };
    buffers
        .iter()
        .map(|buffer| time(&buffer.1, map, unmap))
        .collect()
}

fn main() {
    let board = Board::all().pop().expect("no device is bound to pindma");
    let buffers = SIZES_MIB.iter().flat_map(|mib| {
        [
            ("small", Memory::new(mib << 20)),
            ("huge", Memory::huge(mib << 20)),
        ]
    });
    let buffers: Vec<(&str, Memory)> = buffers.collect();
    for (_, memory) in &buffers {
        (0..memory.size() / 8)
            .step_by(512)
            .for_each(|word| memory.set(word, 1));
    }

    let (ours, theirs) = (time_pindma(&board, &buffers), time_vfio(&board, &buffers));
    println!("median ms     pindma map    unmap  vfio-pci map    unmap");
    for (((pages, memory), ours), theirs) in buffers.iter().zip(ours).zip(theirs) {
        let ([map, unmap], [vfio_map, vfio_unmap]) = (ours, theirs);
        let mib = memory.size() >> 20;
        println!("{mib:4} MiB {pages:5} {map:9.1} {unmap:8.1} {vfio_map:13.1} {vfio_unmap:8.1}");
    }
}
