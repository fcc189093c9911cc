//! The test pattern: little-endian 64-bit word `i` of packet `n` is `n << 32 | i`.

fn word(packet: u32, index: u64) -> [u8; 8] {
    (u64::from(packet) << 32 | index).to_le_bytes()
}

/// Writes the bytes that `packet` has from `offset` on.
pub(super) fn fill(packet: u32, offset: u64, out: &mut [u8]) {
    let skip = (offset % 8) as usize;
    let (head, rest) = out.split_at_mut(out.len().min((8 - skip) % 8));
    head.copy_from_slice(&word(packet, offset / 8)[skip..][..head.len()]);
    let first = offset.div_ceil(8);
    let (words, tail) = rest.as_chunks_mut();
    for (index, out) in words.iter_mut().enumerate() {
        *out = word(packet, first + index as u64);
    }
    tail.copy_from_slice(&word(packet, first + words.len() as u64)[..tail.len()]);
}

/// Whether `data` is what `packet` has from `offset` on.
pub(super) fn matches(packet: u32, offset: u64, data: &[u8]) -> bool {
    const PIECE: usize = 1024;
    let mut expected = [0; PIECE];
    data.chunks(PIECE).enumerate().all(|(index, piece)| {
        let expected = &mut expected[..piece.len()];
        fill(packet, offset + (index * PIECE) as u64, expected);
        piece == expected
    })
}
