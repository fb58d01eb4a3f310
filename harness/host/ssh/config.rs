//! A host's SSH settings. `ssh -G` resolves them where it is installed, since only OpenSSH itself
//! knows all of its syntax.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use ssh2_config::{ParseRule, SshConfig};

use crate::host::error::ConnectError;
use crate::plan::hosts::Destination;

/// Settings that libssh2 cannot honour.
const OPENSSH_ONLY: &[&str] = &[
    "proxyjump",
    "proxycommand",
    "certificatefile",
    "pkcs11provider",
    "knownhostscommand",
    "revokedhostkeys",
    "bindaddress",
    "bindinterface",
    "controlpath",
    "hostbasedauthentication",
    "setenv",
];

/// Each keyword, in lower case, with its values.
#[derive(Debug, Default)]
pub struct HostConfig(HashMap<String, Vec<String>>);

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

/// The arguments that tell `ssh` where to go.
pub fn ssh_arguments(destination: &Destination, file: Option<&Path>) -> Vec<String> {
    // ssh finds the home directory in the account database, not in HOME.
    let account = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.dir);
    let in_home = home().join(".ssh/config");
    let mut arguments = Vec::new();
    if let Some(file) = file {
        arguments.extend(["-F".to_owned(), file.display().to_string()]);
    } else if account != Some(home()) && in_home.is_file() {
        arguments.extend(["-F".to_owned(), in_home.display().to_string()]);
    }
    if let Some(user) = &destination.user {
        arguments.extend(["-l".to_owned(), user.clone()]);
    }
    if let Some(port) = destination.port {
        arguments.extend(["-p".to_owned(), port.to_string()]);
    }
    arguments.push(destination.host.clone());
    arguments
}

impl HostConfig {
    pub fn resolve(destination: &Destination, file: Option<&Path>) -> Result<Self, ConnectError> {
        let mut config = Self::default();
        match Command::new("ssh").arg("-G").args(ssh_arguments(destination, file)).stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => {
                let text = String::from_utf8_lossy(&output.stdout);
                for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
                    config.add(key, value);
                }
            }
            Ok(output) if !output.stderr.is_empty() && output.status.code() == Some(255) => {
                let said = String::from_utf8_lossy(&output.stderr);
                return Err(ConnectError::Lasting(format!("bad SSH configuration: {}", said.trim())));
            }
            Err(error)
                if error.kind() != std::io::ErrorKind::NotFound
                    && error.kind() != std::io::ErrorKind::PermissionDenied =>
            {
                return Err(ConnectError::local("run ssh", &error));
            }
            _ => config.read_without_ssh(destination, file)?,
        }
        Ok(config)
    }

    fn add(&mut self, key: &str, value: impl ToString) {
        self.0.entry(key.to_lowercase()).or_default().push(value.to_string());
    }

    /// The first value of a key wins, so the destination comes first and the defaults last.
    fn read_without_ssh(&mut self, destination: &Destination, file: Option<&Path>) -> Result<(), ConnectError> {
        let path = file.map_or_else(|| home().join(".ssh/config"), Path::to_owned);
        let text = std::fs::read(&path).unwrap_or_default();
        let rules = ParseRule::ALLOW_UNKNOWN_FIELDS | ParseRule::ALLOW_UNSUPPORTED_FIELDS;
        let parsed = SshConfig::default()
            .parse(&mut &text[..], rules)
            .map_err(|error| ConnectError::Lasting(format!("{}: {error}", path.display())))?;
        let params = parsed.query(&destination.host);
        let account = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.name);
        self.add("hostname", params.host_name.as_ref().unwrap_or(&destination.host));
        self.add("port", destination.port.or(params.port).unwrap_or(22));
        self.add("user", destination.user.clone().or(params.user).or(account).unwrap_or_default());
        if let Some(limit) = params.connect_timeout {
            self.add("connecttimeout", limit.as_secs());
        }
        for jump in params.proxy_jump.iter().flatten() {
            self.add("proxyjump", jump);
        }
        if let Some(path) = &params.certificate_file {
            self.add("certificatefile", path.display());
        }
        let usual = ["rsa", "ecdsa", "ed25519"].map(|kind| home().join(format!(".ssh/id_{kind}"))).to_vec();
        for path in params.identity_file.unwrap_or(usual) {
            self.add("identityfile", path.display());
        }
        for (key, words) in params.unsupported_fields.iter().chain(&params.ignored_fields) {
            self.add(key, words.join(" "));
        }
        self.add("userknownhostsfile", "~/.ssh/known_hosts");
        self.add("globalknownhostsfile", "/etc/ssh/ssh_known_hosts");
        Ok(())
    }

    /// A key's value, unless it is unset or switched off.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.first().map(String::as_str).filter(|value| !["none", "no", "false", "off"].contains(value))
    }

    pub fn hostname(&self) -> &str {
        self.get("hostname").unwrap_or_default()
    }

    /// The jump host or the command that the connection goes through.
    pub fn proxy(&self) -> Option<&str> {
        self.get("proxyjump").or(self.get("proxycommand"))
    }

    pub fn port(&self) -> u16 {
        self.get("port").and_then(|port| port.parse().ok()).unwrap_or(22)
    }

    pub fn connect_timeout(&self) -> Option<Duration> {
        self.get("connecttimeout")?.parse().ok().filter(|&seconds| seconds > 0).map(Duration::from_secs)
    }

    pub fn accepts_new_keys(&self) -> bool {
        self.0.contains_key("stricthostkeychecking")
            && self.get("stricthostkeychecking").is_none_or(|value| value == "accept-new")
    }

    pub fn identity_files(&self) -> Vec<PathBuf> {
        self.0.get("identityfile").into_iter().flatten().map(|path| expand(path)).collect()
    }

    pub fn paths(&self, key: &str) -> Vec<PathBuf> {
        self.get(key).unwrap_or_default().split(' ').filter(|path| !path.is_empty()).map(expand).collect()
    }

    pub fn needs_openssh(&self) -> bool {
        let has_certificate = |identity: &PathBuf| Path::new(&format!("{}-cert.pub", identity.display())).exists();
        let has_token = |key| self.0.get(key).into_iter().flatten().any(|path| path.contains(['%', '$']));
        OPENSSH_ONLY.iter().any(|key| self.get(key).is_some())
            || self.identity_files().iter().any(has_certificate)
            || ["identityfile", "identityagent", "userknownhostsfile"].into_iter().any(has_token)
    }
}

fn expand(path: &str) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| path.into(), |rest| home().join(rest))
}
