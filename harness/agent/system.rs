//! What an agent says of its host in its greeting.

use std::io;

use super::protocol::System;

pub fn describe() -> io::Result<System> {
    let names = nix::sys::utsname::uname()?;
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let os = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    Ok(System {
        hostname: names.nodename().display().to_string(),
        os: os.map(|name| name.trim_matches('"').to_owned()),
        kernel: names.release().display().to_string(),
        architecture: names.machine().display().to_string(),
        memory_bytes: nix::sys::sysinfo::sysinfo()?.ram_total(),
    })
}
