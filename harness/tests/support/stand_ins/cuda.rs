//! Stands in for libcuda.so, with host memory as device memory. It runs no kernel. With
//! `STAND_IN_CORRUPT` set, copies from the device flip a bit.

use std::sync::LazyLock;
use std::time::Instant;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

macro_rules! succeed {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            0
        }
    )*};
}

succeed!(cuInit cuCtxSetCurrent cuDevicePrimaryCtxRelease_v2 cuStreamSynchronize cuStreamWaitEvent cuMemFree_v2);
succeed!(cuEventDestroy_v2 cuEventSynchronize cuCtxSynchronize cuLaunchKernel cuModuleUnload cuMemsetD8Async);

macro_rules! give {
    ($($name:ident: $type:ty = $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(result: &mut $type) -> u32 {
            *result = $value;
            0
        }
    )*};
}

give! {
    cuDeviceGet: i32 = 0;
    cuDeviceGetAttribute: i32 = 0;
    cuDevicePrimaryCtxRetain: usize = 1;
    cuCtxGetCurrent: usize = 1;
    cuModuleLoadData: usize = 1;
    cuModuleGetFunction: usize = 1;
    cuEventCreate: *mut f32 = Box::into_raw(Box::new(0.0));
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: &mut f32) -> u32 {
    std::thread::sleep(std::time::Duration::from_millis(1));
    *event = START.elapsed().as_secs_f32() * 1e3;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: &mut f32, start: &f32, end: &f32) -> u32 {
    *milliseconds = end - start;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(pointer: &mut *mut u8, bytes: usize) -> u32 {
    *pointer = vec![0; bytes].leak().as_mut_ptr();
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: *mut u8, from: *const u8, bytes: usize) -> u32 {
    // SAFETY: the driver's callers pass buffers of that length.
    unsafe { std::ptr::copy(from, to, bytes) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2() -> u32 {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: *const u8, bytes: usize) -> u32 {
    // SAFETY: as above, and fabrun never copies nothing.
    unsafe {
        std::ptr::copy(from, to, bytes);
        *to.add(bytes - 1) ^= u8::from(std::env::var_os("STAND_IN_CORRUPT").is_some());
    }
    0
}
