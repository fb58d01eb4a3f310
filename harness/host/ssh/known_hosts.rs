//! Host key verification for the `ssh2` transport, which has none of its own.

use std::io::Write;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ssh2::{CheckResult, KnownHostFileKind, Session};

use super::config::HostConfig;
use crate::model::glob_matches;

pub const UNKNOWN_KEY_REMEDY: &str = "connect once with ssh to record it, or pass --accept-new-host-keys";
/// Each key type with its signature algorithms. Certificates are left to OpenSSH.
const ALGORITHMS: [(&str, &str); 5] = [
    ("ssh-ed25519", "ssh-ed25519"),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"),
    ("ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"),
    ("ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"),
    ("ssh-rsa", "rsa-sha2-512,rsa-sha2-256,ssh-rsa"),
];

/// What the known_hosts files say about one host.
pub struct KnownHost {
    /// `host`, or `[host]:port`.
    name: String,
    entries: Vec<Entry>,
    file_for_new_keys: Option<PathBuf>,
}

struct Entry {
    marker: String,
    kind: String,
    key: String,
    place: String,
}

impl KnownHost {
    pub fn read(config: &HostConfig) -> Self {
        let host = config.get("hostname").unwrap_or_default().to_lowercase();
        let name = match (config.get("hostkeyalias"), config.port()) {
            (Some(alias), _) => alias.to_owned(),
            (None, 22) => host.clone(),
            (None, port) => format!("[{host}]:{port}"),
        };
        let own_files = config.paths("userknownhostsfile");
        let files = [&own_files[..], &config.paths("globalknownhostsfile")].concat();
        let mut entries = entries_for(&name, &files);
        if entries.is_empty() && name.starts_with('[') {
            // As in OpenSSH, an entry without the port can vouch for a key but cannot condemn one.
            entries = entries_for(&host, &files);
            entries
                .iter_mut()
                .filter(|entry| entry.marker.is_empty())
                .for_each(|entry| entry.marker = "portless".into());
        }
        Self { name, entries, file_for_new_keys: own_files.into_iter().next() }
    }

    pub fn has_authority(&self) -> bool {
        self.entries.iter().any(|entry| entry.marker == "@cert-authority")
    }

    /// Recorded key types first, so that a host with several keys shows one that we know.
    pub fn algorithms(&self) -> String {
        let mut all = ALGORITHMS;
        all.sort_by_key(|(kind, _)| !self.entries.iter().any(|entry| entry.kind == *kind));
        all.map(|(_, algorithms)| algorithms).join(",")
    }

    pub fn verify(&self, key: &[u8], accept_new: bool) -> Result<(), String> {
        let (name, encoded) = (&self.name, BASE64_STANDARD.encode(key));
        let marked = |marker: &'static str| self.entries.iter().filter(move |entry| entry.marker == marker);
        if let Some(entry) = marked("@revoked").find(|entry| entry.key == encoded) {
            Err(format!("the host key of {name} is revoked at {}", entry.place))
        } else if marked("").chain(marked("portless")).any(|entry| entry.key == encoded) {
            Ok(())
        } else if let Some(entry) = marked("").next() {
            let remedy = format!("if that is expected, run: ssh-keygen -R '{name}'");
            Err(format!("the host key of {name} has changed from the one at {}; {remedy}", entry.place))
        } else if accept_new {
            self.record(key, &encoded);
            Ok(())
        } else {
            Err(format!("the host key of {name} is unknown; {UNKNOWN_KEY_REMEDY}"))
        }
    }

    /// As in OpenSSH, a file that cannot be written does not stop the connection.
    fn record(&self, key: &[u8], encoded: &str) {
        let kind = ALGORITHMS
            .iter()
            .map(|(kind, _)| kind)
            .find(|kind| key.get(4..).is_some_and(|it| it.starts_with(kind.as_bytes())));
        let (Some(path), Some(kind)) = (&self.file_for_new_keys, kind) else { return };
        let is_unterminated = std::fs::read(path).is_ok_and(|text| text.last().is_some_and(|&byte| byte != b'\n'));
        let line = format!("{}{} {kind} {encoded}\n", if is_unterminated { "\n" } else { "" }, self.name);
        let _ = path.parent().map(std::fs::create_dir_all);
        let _ = std::fs::File::options()
            .append(true)
            .create(true)
            .open(path)
            .and_then(|mut file| file.write_all(line.as_bytes()));
    }
}

fn entries_for(name: &str, files: &[PathBuf]) -> Vec<Entry> {
    let Ok(session) = Session::new() else { return Vec::new() };
    let mut entries = Vec::new();
    for path in files {
        for (number, line) in (1..).zip(String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).lines()) {
            let mut words = line.split_whitespace().peekable();
            let marker = words.next_if(|word| word.starts_with('@')).unwrap_or_default().to_owned();
            if let (Some(hosts), Some(kind), Some(key)) = (words.next(), words.next(), words.next())
                && names_host(hosts, name, &session)
            {
                entries.push(Entry {
                    marker,
                    kind: kind.into(),
                    key: key.into(),
                    place: format!("{}:{number}", path.display()),
                });
            }
        }
    }
    entries
}

fn names_host(patterns: &str, name: &str, session: &Session) -> bool {
    if patterns.starts_with("|1|") {
        // libssh2 does the hashing: with a key that cannot match, "mismatch" means that the name does.
        let Ok(mut known) = session.known_hosts() else { return false };
        let line = format!("{patterns} ssh-rsa {}", "A".repeat(40));
        return known.read_str(&line, KnownHostFileKind::OpenSSH).is_ok()
            && matches!(known.check(name, b"?"), CheckResult::Mismatch);
    }
    let matches = |pattern: &str| {
        let pattern = pattern.to_lowercase();
        let by_character =
            pattern.len() == name.len() && pattern.bytes().zip(name.bytes()).all(|(a, b)| a == b || a == b'?');
        by_character || glob_matches(&pattern, name)
    };
    patterns.split(',').any(matches)
        && !patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(matches)
}
