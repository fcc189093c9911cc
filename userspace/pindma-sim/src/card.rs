//! Memory on the card. It is allocated as it is written, and high address bits are ignored.

const BLOCK: usize = 1 << 20;
const ALIGNMENT: usize = 4096;

/// Page-aligned bytes. At the allocator's usual offset, copies from host pages are much slower.
#[derive(Clone)]
struct Block {
    storage: Box<[u8]>,
    start: usize,
}

impl Block {
    fn new(len: usize) -> Self {
        let storage: Box<[u8]> = vec![0; len + ALIGNMENT].into();
        let start = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { storage, start }
    }
}

pub(crate) struct CardMemory {
    blocks: Vec<Option<Block>>,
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
                Some(Block { storage, start }) => {
                    out[done..][..len].copy_from_slice(&storage[start + offset..][..len]);
                }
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
            let block = self.blocks[block].get_or_insert_with(|| Block::new(self.block_len));
            fill(done, &mut block.storage[block.start + offset..][..piece]);
            done += piece;
        }
    }
}
