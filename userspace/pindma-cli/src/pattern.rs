//! The test pattern: little-endian 64-bit word `i` of frame `n` is `n << 32 | i`.
//!
//! In memory that a GPU can reach, CUDA kernels write and check it in place.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use pindma::cuda::cudarc::driver::{
    CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use pindma::cuda::cudarc::nvrtc::Ptx;
use pindma::cuda::{Lend, OnGpu};
use pindma::ring::{EmptySlot, Slot};
use pindma::{Buffer, Memory};

use crate::Result;

/// The first wrong byte.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    pub offset: usize,
    pub found: u8,
    pub expected: u8,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            offset,
            found,
            expected,
        } = self;
        write!(
            f,
            "first bad offset {offset} ({offset:#x}) holds {found:#04x}, not {expected:#04x}"
        )
    }
}

/// Memory that can be lent to the GPU.
pub trait Lendable: Lend + Deref<Target = [u8]> {
    fn lend(self, stream: &Arc<CudaStream>) -> pindma::Result<OnGpu<Self>>;
}

impl Lendable for Buffer {
    fn lend(self, stream: &Arc<CudaStream>) -> pindma::Result<OnGpu<Self>> {
        self.on_gpu(stream)
    }
}

impl Lendable for Slot {
    fn lend(self, stream: &Arc<CudaStream>) -> pindma::Result<OnGpu<Self>> {
        self.on_gpu(stream)
    }
}

impl Lendable for EmptySlot {
    fn lend(self, stream: &Arc<CudaStream>) -> pindma::Result<OnGpu<Self>> {
        self.on_gpu(stream)
    }
}

pub enum Pattern {
    Cpu,
    Gpu(Box<Kernels>),
}

impl Pattern {
    pub fn for_memory(memory: &Memory) -> Result<Self> {
        let (Memory::Cuda(context) | Memory::Registered(context)) = memory else {
            return Ok(Self::Cpu);
        };
        let module = context.load_module(Ptx::from_src(include_str!("pattern.ptx")))?;
        let stream = context.new_stream()?;
        Ok(Self::Gpu(Box::new(Kernels {
            fill: module.load_function("pattern_fill")?,
            check: module.load_function("pattern_check")?,
            first_bad: stream.alloc_zeros(1)?,
            stream,
        })))
    }

    /// Which processor does the work.
    pub fn processor(&self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Gpu(_) => "GPU",
        }
    }

    /// Writes frame `number` into a range of the memory.
    pub fn fill<T: Lendable + DerefMut>(
        &self,
        mut memory: T,
        range: Range<usize>,
        number: u32,
    ) -> Result<T> {
        let data = &mut memory[range.clone()];
        match self {
            Self::Cpu => {
                fill(data, number);
                Ok(memory)
            }
            Self::Gpu(kernels) => kernels.fill(memory, range, number),
        }
    }

    /// Compares a range of the memory with frame `number`.
    pub fn check<T: Lendable>(
        &mut self,
        memory: T,
        range: Range<usize>,
        number: u32,
    ) -> Result<(T, Option<Mismatch>)> {
        let data = &memory[range.clone()];
        let (first_bad, memory) = match self {
            Self::Cpu => (first_bad(data, number), memory),
            Self::Gpu(kernels) => kernels.first_bad(memory, range.clone(), number)?,
        };
        let mismatch = first_bad.map(|offset| Mismatch {
            offset,
            found: memory[range].get(offset).copied().unwrap_or_default(),
            expected: byte(number, offset),
        });
        Ok((memory, mismatch))
    }
}

/// The number that a frame says it has. One too short to say is frame 0 as much as any other.
pub fn number_in(frame: &[u8]) -> u32 {
    let mut word = [0; 8];
    let len = frame.len().min(8);
    word[..len].copy_from_slice(&frame[..len]);
    (u64::from_le_bytes(word) >> 32) as u32
}

fn word(number: u32, index: usize) -> u64 {
    u64::from(number) << 32 | index as u64
}

fn byte(number: u32, offset: usize) -> u8 {
    word(number, offset / 8).to_le_bytes()[offset % 8]
}

fn fill(data: &mut [u8], number: u32) {
    let (words, tail) = data.as_chunks_mut();
    for (index, each) in words.iter_mut().enumerate() {
        *each = word(number, index).to_le_bytes();
    }
    tail.copy_from_slice(&word(number, words.len()).to_le_bytes()[..tail.len()]);
}

fn first_bad(data: &[u8], number: u32) -> Option<usize> {
    const BLOCK: usize = 4096;
    // With no branch inside a block, the compiler makes this loop as fast as memory.
    let is_good = |(place, block): &(usize, &[u8; BLOCK])| {
        let words = block.as_chunks().0.iter().zip(place * BLOCK / 8..);
        let differences =
            words.map(|(each, index)| u64::from_le_bytes(*each) ^ word(number, index));
        differences.fold(0, |all, each| all | each) == 0
    };
    let good_blocks = data
        .as_chunks()
        .0
        .iter()
        .enumerate()
        .take_while(is_good)
        .count();
    (good_blocks * BLOCK..data.len()).find(|&offset| data[offset] != byte(number, offset))
}

pub struct Kernels {
    stream: Arc<CudaStream>,
    fill: CudaFunction,
    check: CudaFunction,
    first_bad: CudaSlice<u64>,
}

impl Kernels {
    fn fill<T: Lendable>(&self, memory: T, range: Range<usize>, number: u32) -> Result<T> {
        let lent = memory.lend(&self.stream)?;
        let [start, len, number] = arguments(&lent, &range, number);
        let mut launch = self.stream.launch_builder(&self.fill);
        // SAFETY: these are the kernel's parameters, and the caller has checked the range.
        unsafe {
            launch
                .arg(&start)
                .arg(&len)
                .arg(&number)
                .launch(grid(range.len()))
        }?;
        Ok(lent.wait()?)
    }

    fn first_bad<T: Lendable>(
        &mut self,
        memory: T,
        range: Range<usize>,
        number: u32,
    ) -> Result<(Option<usize>, T)> {
        static NONE: [u64; 1] = [u64::MAX];
        let lent = memory.lend(&self.stream)?;
        let [start, len, number] = arguments(&lent, &range, number);
        self.stream.memcpy_htod(&NONE, &mut self.first_bad)?;
        let mut launch = self.stream.launch_builder(&self.check);
        launch
            .arg(&start)
            .arg(&len)
            .arg(&number)
            .arg(&mut self.first_bad);
        // SAFETY: these are the kernel's parameters, and the caller has checked the range.
        unsafe { launch.launch(grid(range.len())) }?;
        let mut answer = [0];
        self.stream.memcpy_dtoh(&self.first_bad, &mut answer)?;
        let memory = lent.wait()?;
        Ok(((answer != NONE).then_some(answer[0] as usize), memory))
    }
}

fn arguments<T: Lend>(lent: &OnGpu<T>, range: &Range<usize>, number: u32) -> [u64; 3] {
    [
        lent.pointer().get() + range.start as u64,
        range.len() as u64,
        number.into(),
    ]
}

fn grid(len: usize) -> LaunchConfig {
    const THREADS: usize = 256;
    LaunchConfig {
        grid_dim: (len.div_ceil(8 * THREADS).clamp(1, 1024) as u32, 1, 1),
        block_dim: (THREADS as u32, 1, 1),
        shared_mem_bytes: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_byte_is_found_wherever_it_is() {
        let mut data = vec![0; 2 * 4096 + 13];
        fill(&mut data, 0x0403_0201);
        assert_eq!(data[8..16], [1, 0, 0, 0, 1, 2, 3, 4]);
        assert_eq!(first_bad(&data, 0x0403_0201), None);
        for offset in 0..data.len() {
            data[offset] ^= 0x10;
            assert_eq!(first_bad(&data, 0x0403_0201), Some(offset));
            data[offset] ^= 0x10;
        }
    }
}
