//! One buffer, used by the CPU and by three CUDA streams at once. It needs a GPU and NVRTC.
//!
//! Managed memory cannot do this on Xavier or Orin, where the CPU may not touch it while any
//! kernel runs. Pinned memory can, and needs no copy either.
//!
//! `cargo run --release --example shared_buffer`

use std::error::Error;

use pindma::cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
use pindma::cuda::cudarc::nvrtc::compile_ptx;
use pindma::{Buffer, Memory, Pool};

/// The bytes that each worker gets.
pub const BAND: usize = 1 << 20;

const KERNEL: &str = r#"
extern "C" __global__ void add(unsigned char *band, unsigned char amount) {
    band[blockIdx.x * blockDim.x + threadIdx.x] += amount;
}"#;

/// Returns an image of four bands, which hold 100, 101, 102 and 103.
pub fn run() -> Result<Buffer, Box<dyn Error>> {
    let gpu = pindma::cuda::context(0)?;
    let kernel = gpu
        .load_module(compile_ptx(KERNEL)?)?
        .load_function("add")?;
    let pool = Pool::new(Memory::Cuda(gpu.clone()), 64 << 20);
    let mut image = pool.alloc(4 * BAND)?;
    image.fill(99);

    // Each stream borrows a band, so the compiler knows who may touch what.
    let mut lent = Vec::new();
    for band in [3u8, 2, 1] {
        let stream = gpu.new_stream()?;
        let (part, amount) = (
            image.split_off(usize::from(band) * BAND)?.on_gpu(&stream)?,
            band + 1,
        );
        let mut launch = stream.launch_builder(&kernel);
        // SAFETY: the arguments match the kernel's, which has one thread for each byte of the band.
        unsafe {
            launch
                .arg(&part)
                .arg(&amount)
                .launch(LaunchConfig::for_num_elems(BAND as u32))
        }?;
        lent.push(part);
    }

    // The CPU works on the first band meanwhile.
    image.iter_mut().for_each(|byte| *byte += 1);

    for part in lent.into_iter().rev() {
        image
            .unsplit(part.wait()?)
            .map_err(|_| "the bands are out of order")?;
    }
    Ok(image)
}

fn main() -> Result<(), Box<dyn Error>> {
    println!(
        "the bands hold {:?}",
        run()?.iter().step_by(BAND).collect::<Vec<_>>()
    );
    Ok(())
}
