//! What a test has told the stand-ins. A setting `NAME` is the first of these variables that counts:
//!
//! - `STAND_IN_NAME_ONCE`, the first time that the host is asked;
//! - `STAND_IN_NAME_LOADED`, after a kernel has run on the host;
//! - `STAND_IN_NAME_3`, for the GPU with that number;
//! - `STAND_IN_NAME`.

use std::path::PathBuf;

fn mark(what: &str) -> PathBuf {
    let variable = |name| std::env::var(name).unwrap_or_default();
    format!("{}/{what}-{}", variable("BOX"), variable("NAME")).into()
}

#[allow(dead_code, reason = "only one of the libraries runs kernels")]
pub fn note_load() {
    let _ = std::fs::write(mark("loaded"), "");
}

pub fn setting(name: &str, gpu: usize, default: u64) -> u64 {
    let variable = |ending: &str| std::env::var(format!("STAND_IN_{name}{ending}")).ok();
    let once = variable("_ONCE").filter(|_| std::fs::File::create_new(mark(name)).is_ok());
    let loaded = || variable("_LOADED").filter(|_| mark("loaded").exists());
    let given = once.or_else(loaded).or_else(|| variable(&format!("_{gpu}"))).or_else(|| variable(""));
    given.map_or(default, |value| value.parse().unwrap())
}
