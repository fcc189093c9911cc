use pindma::xdma::{Options, Xdma};
use pindma::{Buffer, Device, Memory, Registers, Request, Wait, WaitMode};
use pindma_guest_tests::{Board, PATIENCE, Skip};

pub fn open(board: &Board) -> Xdma {
    open_with(board, WaitMode::Hybrid, |_| {})
}

pub fn open_with(board: &Board, mode: WaitMode, adjust: impl FnOnce(&mut Options)) -> Xdma {
    let mut options = Options::default();
    options.wait = Wait::new(mode).timeout(PATIENCE);
    adjust(&mut options);
    Xdma::new(&Device::open(&board.address).unwrap(), options).unwrap()
}

pub fn user_registers(device: &Device) -> Registers {
    let bar = device.bar(0).unwrap();
    // SAFETY: the emulated user BAR decodes everything and starts no DMA.
    unsafe { bar.registers(0..bar.size()) }.unwrap()
}

/// The board whose design ID register holds these letters.
pub fn design(id: &[u8; 4], absent: &'static str) -> Result<Board, Skip> {
    let has_id = |board: &Board| {
        user_registers(&Device::open(&board.address).unwrap())
            .read(0)
            .unwrap()
            == u32::from_be_bytes(*id)
    };
    Board::all().into_iter().find(has_id).ok_or(Skip(absent))
}

pub fn host(len: usize) -> Buffer {
    Memory::Host.alloc(len).unwrap()
}

/// Writes frame `number` of the emulated sources' pattern.
pub fn fill(bytes: &mut [u8], number: u64) {
    for (index, word) in (0u64..).zip(bytes.chunks_mut(8)) {
        word.copy_from_slice(&(number << 32 | index).to_le_bytes()[..word.len()]);
    }
}

pub fn holds(bytes: &[u8], number: u64) -> bool {
    let (words, tail) = bytes.as_chunks::<8>();
    (0..)
        .zip(words)
        .all(|(index, word)| u64::from_le_bytes(*word) == number << 32 | index)
        && (number << 32 | words.len() as u64)
            .to_le_bytes()
            .starts_with(tail)
}

/// Sends the buffer to the card, wipes it, and checks what comes back into it.
pub fn round_trip(xdma: &Xdma, mut buffer: Buffer, number: u64) -> Buffer {
    fill(&mut buffer, number);
    let mut buffer = xdma
        .to_card(0)
        .unwrap()
        .transfer(buffer, Request::at(3))
        .unwrap()
        .buffer;
    buffer.fill(0);
    let buffer = xdma
        .from_card(0)
        .unwrap()
        .transfer(buffer, Request::at(3))
        .unwrap()
        .buffer;
    assert!(holds(&buffer, number));
    buffer
}

/// Memory whose pages are seldom neighbours, so that with no IOMMU each is a piece of its own.
pub fn fragmented(len: usize) -> Buffer {
    let mut buffer = host(len);
    // SAFETY: the advice changes no byte.
    unsafe { nix::libc::madvise(buffer.as_mut_ptr().cast(), len, nix::libc::MADV_NOHUGEPAGE) };
    for parity in [1, 0] {
        buffer
            .chunks_mut(4096)
            .skip(parity)
            .step_by(2)
            .for_each(|page| page[0] = 1);
    }
    buffer
}
