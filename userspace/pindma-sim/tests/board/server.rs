//! The server, through a vfio-user client that stands in for QEMU.

use crate::bench::*;
use pindma_sim::{Config, EMULATION_MARKER, Profile, Server};
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use vfio_user::Client;

const XDMA: u32 = 1;
const CONFIG: u32 = 7;
const COMMAND: u64 = 0x04;
const BACK_DOOR_COMMAND: u64 = 0xb8;
const BACK_DOOR_DATA: u64 = 0xbc;

fn scratch(name: &str) -> PathBuf {
    std::env::temp_dir().join(format!("pindma-sim-{}-{name}", std::process::id()))
}

struct Function(Client);

impl Function {
    fn plug(name: &str, profile: Profile) -> Self {
        let socket = scratch(name);
        let server = Server::bind(&socket, Config::new(profile)).unwrap();
        std::thread::spawn(move || server.serve_one());
        let client = Client::new(&socket).unwrap();
        fs::remove_file(socket).unwrap();
        Self(client)
    }

    fn read(&mut self, region: u32, offset: u64) -> u32 {
        let mut word = [0; 4];
        self.0.region_read(region, offset, &mut word).unwrap();
        u32::from_le_bytes(word)
    }

    fn write(&mut self, region: u32, offset: u64, value: u32) {
        self.0
            .region_write(region, offset, &value.to_le_bytes())
            .unwrap();
    }

    fn capabilities(&mut self) -> Vec<u8> {
        let (mut ids, mut next) = (Vec::new(), self.read(CONFIG, 0x34) as u8);
        while next != 0 {
            let header = self.read(CONFIG, next.into()).to_le_bytes();
            ids.push(header[0]);
            next = header[1];
        }
        ids
    }
}

fn unlinked_file(path: &Path, len: u64) -> File {
    let file = File::create_new(path).unwrap();
    fs::remove_file(path).unwrap();
    file.set_len(len).unwrap();
    file
}

#[test]
fn configuration_space_describes_the_board() {
    let mut k800 = Function::plug("k800", Profile::K800);
    let words = [0x00, 0x28, 0x2c, 0x80].map(|at| k800.read(CONFIG, at));
    assert_eq!(
        words,
        [0x0001_10de, EMULATION_MARKER, 0x0002_10de, 0x83 << 16]
    );
    k800.write(CONFIG, 0x10, u32::MAX);
    assert_eq!(k800.read(CONFIG, 0x10), !0x1fff);
    assert_eq!(k800.capabilities(), [0x01, 0x05, 0x10, 0x09]);
    assert!(
        Function::plug("generic", Profile::Generic)
            .capabilities()
            .contains(&0x11)
    );
}

#[test]
fn a_function_level_reset_clears_registers_and_bus_mastering() {
    let mut function = Function::plug("flr", Profile::Generic);
    function.write(CONFIG, COMMAND, 6);
    function.write(XDMA, 0x2010, 1);
    function.write(CONFIG, 0x78, 1 << 15);
    assert_eq!(
        [
            function.read(XDMA, 0x2010),
            function.read(CONFIG, COMMAND) & 6
        ],
        [0, 0]
    );
}

#[test]
fn dma_needs_bus_mastering_and_stops_at_an_unmapped_page() {
    let mut function = Function::plug("dma", Profile::Generic);
    let memory = unlinked_file(&scratch("memory"), 0x5000);
    memory.write_all_at(&[0xff; 0x5000], 0).unwrap();
    let descriptor = Descriptor {
        flags: STOP,
        len: 0x3000,
        source: 0,
        destination: 0x11000,
    };
    memory.write_all_at(&descriptor.encode(0), 0x1000).unwrap();
    function
        .0
        .dma_map(0x1000, 0x10000, 0x4000, memory.as_raw_fd())
        .unwrap();
    function.0.dma_unmap(0x12000, 0x1000).unwrap();
    function.write(XDMA, C2H + 0x4080, 0x10000);
    function.write(XDMA, C2H + CONTROL, 1);
    pause();
    assert_eq!(function.read(XDMA, C2H + STATUS), BUSY);
    function.write(CONFIG, COMMAND, 6);
    eventually(|| function.read(XDMA, C2H + STATUS) == 0);
    let mut pages = [0; 0x3000];
    memory.read_exact_at(&mut pages, 0x2000).unwrap();
    assert!(pages[..] == [[0; 0x1000], [0xff; 0x1000], [0; 0x1000]].concat());
}

#[test]
fn intx_obeys_its_disable_bit_and_waits_to_be_unmasked() {
    const TRIGGER_EVENTFD: u32 = 0x24;
    const UNMASK: u32 = 0x11;
    let mut function = Function::plug("intx", Profile::Generic);
    let (mut signals, eventfd) = UnixStream::pair().unwrap();
    signals.set_nonblocking(true).unwrap();
    let mut count = || signals.read(&mut [0; 64]).unwrap_or(0) / 8;
    function
        .0
        .set_irqs(0, TRIGGER_EVENTFD, 0, 1, &[eventfd.as_raw_fd()])
        .unwrap();
    function.write(CONFIG, COMMAND, 1 << 10);
    function.write(XDMA, 0x2004, 1);
    function.write(0, 0x08, 1);
    assert_eq!((function.read(CONFIG, COMMAND) >> 19 & 1, count()), (1, 0));
    function.write(CONFIG, COMMAND, 0);
    function.write(CONFIG, COMMAND, 0);
    assert_eq!(count(), 1);
    function.0.set_irqs(0, UNMASK, 0, 1, &[]).unwrap();
    assert_eq!(count(), 1);
    function.write(0, 0x0c, 1);
    function.0.set_irqs(0, UNMASK, 0, 1, &[]).unwrap();
    assert_eq!((function.read(CONFIG, COMMAND) >> 19 & 1, count()), (0, 0));
}

#[test]
fn the_back_door_is_not_counted_and_outlives_the_link() {
    let mut function = Function::plug("back-door", Profile::Generic);
    function.write(CONFIG, BACK_DOOR_COMMAND, 0x204);
    assert_eq!(
        [function.read(CONFIG, 0), function.read(XDMA, 0)],
        [u32::MAX; 2]
    );
    function.write(CONFIG, BACK_DOOR_COMMAND, 0x100);
    assert_eq!(function.read(CONFIG, BACK_DOOR_DATA), 1);
    function.write(CONFIG, BACK_DOOR_COMMAND, 0x300);
    assert_eq!(function.read(CONFIG, 0), 0x9034_10ee);
}

#[test]
fn the_client_refuses_another_device() {
    let path = scratch("config");
    fs::write(&path, [0; 256]).unwrap();
    let error = pindma_sim::Remote::open(&path).err().unwrap();
    fs::remove_file(path).unwrap();
    assert!(
        error
            .to_string()
            .contains("not the configuration space of an emulated board")
    );
}
