//! The pool's bookkeeping: best fit, with neighbours merged.

use std::collections::{BTreeMap, BTreeSet};

pub(super) struct FreeList<Chunk> {
    /// Each chunk's length, by its address.
    chunks: BTreeMap<usize, (usize, Chunk)>,
    /// The free ranges, twice: length by address, and `(length, address)`.
    by_address: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    reserved: usize,
    in_use: usize,
}

impl<Chunk> Default for FreeList<Chunk> {
    fn default() -> Self {
        Self {
            chunks: BTreeMap::new(),
            by_address: BTreeMap::new(),
            by_len: BTreeSet::new(),
            reserved: 0,
            in_use: 0,
        }
    }
}

impl<Chunk> FreeList<Chunk> {
    pub(super) fn reserved(&self) -> usize {
        self.reserved
    }

    pub(super) fn in_use(&self) -> usize {
        self.in_use
    }

    pub(super) fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    pub(super) fn add_chunk(&mut self, address: usize, len: usize, chunk: Chunk) {
        self.chunks.insert(address, (len, chunk));
        self.reserved += len;
        self.insert(address, len);
    }

    pub(super) fn remove_unused_chunks(&mut self) -> Vec<Chunk> {
        let is_unused = |(&address, (len, _)): (&usize, &(usize, Chunk))| {
            (self.by_address.get(&address) == Some(len)).then_some((address, *len))
        };
        let unused: Vec<_> = self.chunks.iter().filter_map(is_unused).collect();
        let remove = |(address, len)| {
            self.remove(address, len);
            self.reserved -= len;
            self.chunks.remove(&address).map(|(_, chunk)| chunk)
        };
        unused.into_iter().filter_map(remove).collect()
    }

    /// Takes `len` bytes from the smallest range that has them.
    pub(super) fn take(&mut self, len: usize) -> Option<(&Chunk, usize)> {
        let &(found, address) = self.by_len.range((len, 0)..).next()?;
        self.remove(address, found);
        if found > len {
            self.insert(address + len, found - len);
        }
        self.in_use += len;
        self.chunks
            .range(..=address)
            .next_back()
            .map(|(_, (_, chunk))| (chunk, address))
    }

    pub(super) fn give_back(&mut self, mut address: usize, mut len: usize) {
        self.in_use -= len;
        // Two chunks can lie side by side, but no buffer may span them.
        if let Some(&after) = self
            .by_address
            .get(&(address + len))
            .filter(|_| !self.chunks.contains_key(&(address + len)))
        {
            self.remove(address + len, after);
            len += after;
        }
        if let Some((&start, &before)) = self.by_address.range(..address).next_back()
            && start + before == address
            && !self.chunks.contains_key(&address)
        {
            self.remove(start, before);
            (address, len) = (start, before + len);
        }
        self.insert(address, len);
    }

    fn insert(&mut self, address: usize, len: usize) {
        self.by_address.insert(address, len);
        self.by_len.insert((len, address));
    }

    fn remove(&mut self, address: usize, len: usize) {
        self.by_address.remove(&address);
        self.by_len.remove(&(len, address));
    }
}

#[cfg(test)]
mod tests {
    use super::FreeList;

    #[test]
    fn chunks_that_lie_side_by_side_never_merge() {
        let mut list = FreeList::default();
        list.add_chunk(0x1000, 0x1000, "low");
        list.add_chunk(0x2000, 0x1000, "high");
        for order in [[0x1000, 0x2000], [0x2000, 0x1000]] {
            assert_eq!(list.take(0x1000), Some((&"low", 0x1000)));
            assert_eq!(list.take(0x1000), Some((&"high", 0x2000)));
            order
                .into_iter()
                .for_each(|address| list.give_back(address, 0x1000));
            assert_eq!(list.take(0x1100), None);
        }
    }
}
