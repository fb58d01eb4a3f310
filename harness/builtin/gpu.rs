//! CUDA memory for the built-in programs. The driver is loaded at run time.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DriverError};

pub fn cuda_error(error: DriverError) -> io::Error {
    io::Error::other(format!("CUDA: {:?}", error.0))
}

/// Fails, and does not skip, where the device does not start: the runner has seen that it is there.
pub fn open(ordinal: usize) -> io::Result<Arc<CudaStream>> {
    // SAFETY: it only tries to load the system's CUDA driver. Without the check, cudarc would panic.
    if !unsafe { cudarc::driver::sys::is_culib_present() } {
        return Err(io::Error::other("the CUDA driver library, libcuda.so, is not installed"));
    }
    Ok(CudaContext::new(ordinal).map_err(cuda_error)?.default_stream())
}

/// Bytes in a GPU's memory.
pub struct DeviceBuffer(CudaSlice<u8>);

impl DeviceBuffer {
    pub fn new(stream: &Arc<CudaStream>, contents: &[u8]) -> io::Result<Self> {
        stream.clone_htod(contents).map(Self).map_err(cuda_error)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let stream = self.0.stream().clone();
        stream
            .memcpy_htod(bytes, &mut self.0.slice_mut(..bytes.len()))
            .and_then(|()| stream.synchronize())
            .map_err(cuda_error)
    }

    pub fn read(&self, range: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        let stream = self.0.stream();
        stream.memcpy_dtoh(&self.0.slice(range), into).and_then(|()| stream.synchronize()).map_err(cuda_error)
    }
}
