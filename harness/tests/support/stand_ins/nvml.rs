//! Stands in for libnvidia-ml.so.1. `STAND_IN_GPUS` is the number of GPUs, and `STAND_IN_INIT` and
//! `STAND_IN_HANDLE` are the error codes of those calls. `STAND_IN_LOST` and `STAND_IN_MIG` have a bit
//! for each GPU that is so. `STAND_IN_FIRST` is the number in the first one's UUID, as in a container.

use std::ffi::c_char;

fn setting(name: &str) -> u32 {
    std::env::var(name).map_or(0, |value| value.parse().unwrap())
}

/// # Safety
/// `buffer` must have room for the text and its NUL.
unsafe fn put(text: &str, buffer: *mut c_char) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy(format!("{text}\0").as_ptr().cast(), buffer, text.len() + 1) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    setting("STAND_IN_INIT")
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 {
    *count = setting("STAND_IN_GPUS");
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut usize) -> u32 {
    const GPU_IS_LOST: u32 = 15;
    *handle = (index + setting("STAND_IN_FIRST")) as usize;
    if (setting("STAND_IN_LOST") >> index) & 1 == 1 { GPU_IS_LOST } else { setting("STAND_IN_HANDLE") }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(handle: usize, current: &mut u32, pending: &mut u32) -> u32 {
    *current = (setting("STAND_IN_MIG") >> handle) & 1;
    *pending = *current;
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(handle: usize, buffer: *mut c_char, _: u32) -> u32 {
    // SAFETY: NVML's callers pass at least 80 bytes.
    unsafe { put(&format!("GPU-{handle}abc"), buffer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetPciInfo_v3(handle: usize, info: *mut c_char) -> u32 {
    // SAFETY: `nvmlPciInfo_t` has 32 bytes for the bus id at offset 36.
    unsafe { put(&format!("00000000:A{handle}:00.0"), info.add(36)) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperature(_: usize, _: u32, degrees: &mut u32) -> u32 {
    *degrees = 91;
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(_: usize, reasons: &mut u64) -> u32 {
    *reasons = 0x40;
    0
}
