//! Memory on the card. It is allocated as it is written, and high address bits are ignored.

const BLOCK: usize = 1 << 20;

pub(crate) struct CardMemory {
    blocks: Vec<Option<Box<[u8]>>>,
    block_len: usize,
}

impl CardMemory {
    /// `len` is 0 or a power of two.
    pub fn new(len: u64) -> Self {
        Self {
            blocks: vec![None; len.div_ceil(BLOCK as u64) as usize],
            block_len: len.min(BLOCK as u64) as usize,
        }
    }

    /// The block that holds `address`, the offset in it, and how much of `len` it holds.
    fn locate(&self, address: u64, len: usize) -> Option<(usize, usize, usize)> {
        let block = address.checked_div(self.block_len as u64)? % self.blocks.len() as u64;
        let offset = (address % self.block_len as u64) as usize;
        Some((block as usize, offset, len.min(self.block_len - offset)))
    }

    pub fn read(&self, address: u64, out: &mut [u8]) {
        let mut done = 0;
        while done < out.len() {
            let at = address.wrapping_add(done as u64);
            let Some((block, offset, len)) = self.locate(at, out.len() - done) else {
                return out.fill(0);
            };
            match &self.blocks[block] {
                Some(bytes) => out[done..][..len].copy_from_slice(&bytes[offset..][..len]),
                None => out[done..][..len].fill(0),
            }
            done += len;
        }
    }

    pub fn write(&mut self, address: u64, data: &[u8]) {
        self.fill(address, data.len(), |done, piece| {
            piece.copy_from_slice(&data[done..][..piece.len()]);
        });
    }

    /// Lets `fill` write each piece of a range in place, given the piece's offset in the range.
    pub fn fill(&mut self, address: u64, len: usize, mut fill: impl FnMut(usize, &mut [u8])) {
        let mut done = 0;
        while done < len
            && let Some((block, offset, piece)) =
                self.locate(address.wrapping_add(done as u64), len - done)
        {
            let bytes = self.blocks[block].get_or_insert_with(|| vec![0; self.block_len].into());
            fill(done, &mut bytes[offset..][..piece]);
            done += piece;
        }
    }
}
