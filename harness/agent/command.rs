//! Finds programs and builds their commands.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{AccessFlags, access};
use serde_bytes::ByteBuf;

use super::protocol::Program;

/// As a first argument, it makes any executable that embeds fabrun act as `fabrun`.
pub const AS_FABRUN: &str = "--as-fabrun";
/// The program name that always means the agent's own executable.
pub const OWN_NAME: &str = "fabrun";

/// The environment that programs start from.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Environment(Vec<(OsString, OsString)>);

impl Environment {
    pub fn inherited() -> Self {
        Self(std::env::vars_os().collect())
    }

    pub fn from_entries(entries: &[ByteBuf]) -> Self {
        let split = |entry: &ByteBuf| {
            let at = entry.iter().position(|&byte| byte == b'=')?;
            Some((OsStr::from_bytes(&entry[..at]).into(), OsStr::from_bytes(&entry[at + 1..]).into()))
        };
        Self(entries.iter().filter_map(split).collect())
    }

    /// Adds this process's own variables. The search paths stay, since a launcher's are not a login shell's.
    pub fn under_inherited(mut self) -> Self {
        let is_kept = |name: &OsString| {
            (name == "PATH" || name == "LD_LIBRARY_PATH") && self.0.iter().any(|(own, _)| own == name)
        };
        let added: Vec<_> = std::env::vars_os().filter(|(name, _)| !is_kept(name)).collect();
        self.0.extend(added);
        self
    }

    pub fn find(&self, program: &Program) -> Option<PathBuf> {
        let name = program.argv.first()?;
        if name == OWN_NAME {
            // This stays valid when the file is replaced, as a rebuild does.
            return Some("/proc/self/exe".into());
        }
        let cwd = Path::new(program.cwd.as_deref().unwrap_or_default());
        let candidates: Vec<PathBuf> = if name.contains('/') {
            vec![cwd.join(name)]
        } else {
            let own = program.env.iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| OsStr::new(value));
            let inherited = self.0.iter().find(|(name, _)| name == "PATH").map(|(_, value)| value.as_os_str());
            let path = std::env::split_paths(own.or(inherited).unwrap_or(OsStr::new("/usr/bin:/bin")));
            program.binpath.iter().map(PathBuf::from).chain(path).map(|directory| directory.join(name)).collect()
        };
        let found = candidates.into_iter().find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())?;
        std::path::absolute(found).ok()
    }

    pub fn command(&self, program: &Program) -> Result<Command, String> {
        let (name, arguments) = program.argv.split_first().ok_or("the command is empty")?;
        let mut command = Command::new(self.find(program).ok_or_else(|| format!("`{name}` is not installed"))?);
        command.arg0(name).args((name == OWN_NAME).then_some(AS_FABRUN)).args(arguments);
        command.env_clear().envs(self.0.iter().cloned()).envs(program.env.iter().cloned());
        if let Some(cwd) = &program.cwd {
            command.current_dir(cwd);
        }
        Ok(command)
    }
}
