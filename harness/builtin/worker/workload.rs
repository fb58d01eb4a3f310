//! The timed work of a straggler test: the same on every rank.

use std::io;
use std::sync::Arc;

use cudarc::driver::sys::CUevent_flags;
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, DriverError, LaunchConfig, PushKernelArg};

use super::cpu::Cpu;
use crate::builtin::gpu::{self, cuda_error};
use crate::builtin::output::say;

const HOST_BYTES: usize = 4 << 20;
const GPU_THREADS: u32 = 1 << 20;
const GPU_ROUNDS: f64 = 2000.0;
const GPU_BYTES: usize = 128 << 20;

pub fn report(section: &str, kind: &str, seconds: f64) -> io::Result<()> {
    say(format!(r#"@fabrun {{"sample": "{section}", "kind": "{kind}", "seconds": {seconds:.9}}}"#))
}

pub enum Workload {
    Cpu(Box<Cpu>),
    Gpu(Box<Gpu>),
}

pub struct Gpu {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    /// Each has room for a 32-bit result from every thread.
    buffers: [CudaSlice<u8>; 2],
    host: Vec<u8>,
}

impl Workload {
    pub fn new(rank: usize, cuda: Option<usize>) -> io::Result<Self> {
        let Some(stream) = cuda.map(gpu::open).transpose()? else {
            return Ok(Self::Cpu(Box::new(Cpu::new(rank))));
        };
        let prepare = || {
            let kernel = stream.context().load_module(include_str!("spin.ptx").into())?.load_function("spin")?;
            let buffers = [stream.alloc_zeros(GPU_BYTES)?, stream.alloc_zeros(GPU_BYTES)?];
            Ok(Self::Gpu(Box::new(Gpu { stream: stream.clone(), kernel, buffers, host: vec![1; HOST_BYTES] })))
        };
        prepare().map_err(cuda_error)
    }

    /// Does and reports one step, with `slowdown` times the computing.
    pub fn step(&mut self, slowdown: f64) -> io::Result<()> {
        match self {
            Self::Cpu(cpu) => {
                let [computed, copied] = cpu.step(slowdown);
                report("compute", "cpu", computed.as_secs_f64())?;
                report("memory", "cpu", copied.as_secs_f64())
            }
            Self::Gpu(gpu) => {
                let times = gpu.step(((GPU_ROUNDS * slowdown) as u32).max(1)).map_err(cuda_error)?;
                ["kernel", "device_copy", "host_copy"]
                    .into_iter()
                    .zip(times)
                    .try_for_each(|(name, time)| report(name, "gpu", time))
            }
        }
    }
}

impl Gpu {
    /// The seconds of the kernel and of each copy, by the device's own events.
    fn step(&mut self, rounds: u32) -> Result<[f64; 3], DriverError> {
        let Self { stream, kernel, buffers: [from, to], host } = self;
        let mark = || stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let began = mark()?;
        // SAFETY: the kernel takes a pointer and a count, and writes 4 bytes for each thread, which the buffer has.
        unsafe {
            stream.launch_builder(kernel).arg(&mut *from).arg(&rounds).launch(LaunchConfig::for_num_elems(GPU_THREADS))
        }?;
        let computed = mark()?;
        stream.memcpy_dtod(from, to)?;
        let copied = mark()?;
        stream.memcpy_htod(&host[..], &mut to.slice_mut(..host.len()))?;
        let uploaded = mark()?;
        let milliseconds = [began.elapsed_ms(&computed)?, computed.elapsed_ms(&copied)?, copied.elapsed_ms(&uploaded)?];
        Ok(milliseconds.map(|time| f64::from(time) / 1e3))
    }
}
