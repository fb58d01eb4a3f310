//! The hosts of a run, as the flags and the hosts file name them.

use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::input::{self, InputError};
use crate::suite::template::{Scope, TemplateError};
use crate::suite::words::Words;
use crate::yaml::{At, Document, Either, List, Scalar};

pub const MAX_HOSTS: usize = 16_384;
const MAX_NAMINGS: usize = 64 * MAX_HOSTS;
const MAX_NAME_BYTES: usize = 1024;
/// Each host has its own copy of its entry's keys.
const MAX_FLEET_BYTES: usize = 128 << 20;

/// A mistake in a host's name, a list of hosts, or an entry of a hosts file.
#[derive(Debug, thiserror::Error)]
pub enum HostsError {
    #[error("`{0}` has a bad port")]
    BadPort(String),
    #[error("`{0}` is not a host; write [user@]host[:port]")]
    BadName(String),
    #[error("a host needs a `name`")]
    NoName,
    #[error("`{key}` gives {values} values for {hosts} hosts")]
    WrongCount { key: &'static str, values: usize, hosts: usize },
    #[error("`{0:.200}` is over the limit of {MAX_HOSTS} hosts")]
    TooMany(String),
    #[error("this takes the file over the limit of {MAX_HOSTS} hosts")]
    TooManyInAll,
    #[error("a host's name is over the limit of {MAX_NAME_BYTES} bytes")]
    LongName,
    #[error("the hosts' keys add up to over the limit of {} MiB", MAX_FLEET_BYTES >> 20)]
    TooLarge,
    #[error("`[{0}]` is not a list of ranges of at most {MAX_HOSTS} numbers")]
    BadRanges(String),
    #[error("`{0}` has no closing `]`")]
    Unclosed(String),
    #[error("the list of hosts is empty")]
    Empty,
    #[error(transparent)]
    Prefix(#[from] TemplateError),
}

/// A hosts file.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostsFile {
    /// Keys for every host.
    defaults: HostEntry,
    hosts: List<At<Either<String, HostEntry>>>,
}

#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct HostEntry {
    /// `[user@]host[:port]`, or a list such as `node[01-16]`.
    name: Option<String>,
    /// Where SSH connects, if not to the name.
    ssh: Option<String>,
    /// The host's address on the fabric, if not its name.
    address: Option<String>,
    /// The directory of the test programs.
    binpath: Option<String>,
    env: IndexMap<String, Scalar>,
    /// A command prefix that reaches the host. `{{host}}` is its name.
    command: Option<Words>,
    /// The NIC for each device, in device order.
    nics: List<String>,
    /// How much it has of each resource that ranks ask for.
    resources: IndexMap<String, f64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HostSpec {
    pub name: String,
    /// `None` for this machine, which is reached without a transport.
    pub destination: Option<Destination>,
    pub address: String,
    pub binpath: Option<String>,
    pub env: IndexMap<String, String>,
    pub command: Option<Vec<String>>,
    pub nics: Vec<String>,
    pub resources: IndexMap<String, f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

impl Destination {
    /// `[user@]host[:port]`; an IPv6 address takes brackets when a port follows.
    pub fn parse(text: &str) -> Result<Self, HostsError> {
        let (user, rest) = text.rsplit_once('@').map_or((None, text), |(user, rest)| (Some(user.to_owned()), rest));
        let (host, port) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, "")) => (host, None),
            Some((host, port)) => (host, Some(port.strip_prefix(':').unwrap_or("?"))),
            None if rest.matches(':').count() > 1 => (rest, None),
            None => rest.split_once(':').map_or((rest, None), |(host, port)| (host, Some(port))),
        };
        let port = port.map(str::parse).transpose().map_err(|_| HostsError::BadPort(text.to_owned()))?;
        // A leading dash would be read as an option by ssh or srun.
        let is_odd = |word: &str| {
            word.is_empty() || word.starts_with('-') || word.contains(|c: char| c.is_whitespace() || c.is_control())
        };
        if is_odd(host) || user.as_deref().is_some_and(is_odd) {
            return Err(HostsError::BadName(text.to_owned()));
        }
        Ok(Self { user, host: host.to_owned(), port })
    }
}

impl HostSpec {
    pub fn local() -> Self {
        Self { name: "localhost".to_owned(), address: "127.0.0.1".to_owned(), ..Self::default() }
    }

    /// The path of a program that is not to be looked up in PATH where there is a binpath.
    pub fn in_binpath(&self, name: &str) -> String {
        match &self.binpath {
            Some(directory) if !name.contains('/') => format!("{}/{name}", directory.trim_end_matches('/')),
            _ => name.to_owned(),
        }
    }

    /// About how much memory its keys take.
    fn bytes(&self) -> usize {
        let variables = self.env.iter().flat_map(|(name, value)| [name, value]);
        let others = self.nics.iter().chain(self.resources.keys()).chain(self.command.iter().flatten());
        variables.chain(others).chain(&self.binpath).map(|text| text.len() + size_of::<String>()).sum()
    }

    pub fn named(name: &str) -> Result<Self, HostsError> {
        let destination = Destination::parse(name)?;
        Ok(Self {
            name: name.to_owned(),
            address: destination.host.clone(),
            destination: Some(destination),
            ..Self::default()
        })
    }
}

/// Reads `--hosts`: a list, a YAML file, or a file with one name or list a line.
pub fn read(argument: &str) -> Result<Vec<HostSpec>, InputError> {
    let path = Path::new(argument);
    let looks_like_file = argument.contains('/') || [".yaml", ".yml", ".txt"].iter().any(|end| argument.ends_with(end));
    if !looks_like_file && !path.is_file() {
        return from_list(argument).map_err(|why| InputError::at("--hosts", why));
    }
    let text = input::read_text(path)?;
    let is_yaml =
        text.lines().map(str::trim_end).any(|line| line.ends_with(':') || line.contains(": ") && !line.contains('#'));
    let mut hosts = IndexMap::new();
    let mut named = 0;
    if is_yaml || text.lines().any(|line| line.starts_with("hosts:")) {
        let document = Document::new(argument, text);
        let file: HostsFile = document.parse()?;
        let mut bytes = 0;
        for entry in file.hosts.iter() {
            let added =
                from_entry(entry, &file.defaults, &mut bytes).and_then(|more| add(&mut hosts, more, &mut named));
            added.map_err(|why| document.error(entry.node, why))?;
        }
    } else {
        for (number, line) in (1..).zip(text.lines()) {
            // An MPI host file adds `slots=N` after each name.
            let words = line.split('#').next().unwrap_or_default().split_whitespace();
            for word in words.filter(|word| !word.contains('=') && !matches!(*word, "-" | "---")) {
                let added = from_list(word).and_then(|more| add(&mut hosts, more, &mut named));
                added.map_err(|why| InputError::at(format!("{argument}:{number}"), why))?;
            }
        }
    }
    if hosts.is_empty() {
        Err(InputError::at(argument, "the file names no host"))
    } else {
        Ok(hosts.into_values().collect())
    }
}

/// An MPI host file may name a host once for each rank, so only the first counts.
fn add(hosts: &mut IndexMap<String, HostSpec>, more: Vec<HostSpec>, named: &mut usize) -> Result<(), HostsError> {
    *named += more.len();
    for host in more {
        hosts.entry(host.name.clone()).or_insert(host);
    }
    if hosts.len() > MAX_HOSTS || *named > MAX_NAMINGS { Err(HostsError::TooManyInAll) } else { Ok(()) }
}

pub fn from_list(list: &str) -> Result<Vec<HostSpec>, HostsError> {
    expand_list(list)?.iter().map(|name| HostSpec::named(name)).collect()
}

/// `bytes` counts what the hosts so far take.
fn from_entry(
    entry: &Either<String, HostEntry>,
    defaults: &HostEntry,
    bytes: &mut usize,
) -> Result<Vec<HostSpec>, HostsError> {
    let entry = match entry {
        Either::Short(name) => &HostEntry { name: Some(name.clone()), ..HostEntry::default() },
        Either::Long(entry) => entry,
    };
    let mut hosts = from_list(entry.name.as_ref().ok_or(HostsError::NoName)?)?;
    let count = hosts.len();
    // `address` and `ssh` may be lists too, with one item for each name.
    let for_each = |key, list: &Option<String>| match list.as_deref().map(expand_list).transpose()? {
        Some(items) if items.len() != count => Err(HostsError::WrongCount { key, values: items.len(), hosts: count }),
        items => Ok(items.unwrap_or_default()),
    };
    for (host, ssh) in hosts.iter_mut().zip(for_each("ssh", &entry.ssh)?) {
        *host = HostSpec { name: host.name.clone(), ..HostSpec::named(&ssh)? };
    }
    for (host, address) in hosts.iter_mut().zip(for_each("address", &entry.address)?) {
        host.address = address;
    }
    for host in &mut hosts {
        host.binpath = entry.binpath.clone().or(defaults.binpath.clone());
        host.env =
            defaults.env.iter().chain(&entry.env).map(|(name, value)| (name.clone(), value.text.clone())).collect();
        host.nics = if entry.nics.is_empty() { &defaults.nics } else { &entry.nics }.to_vec();
        host.resources = defaults
            .resources
            .iter()
            .chain(&entry.resources)
            .map(|(name, &amount)| (name.to_lowercase(), amount))
            .collect();
        host.command =
            entry.command.as_ref().or(defaults.command.as_ref()).map(|words| prefix(words, host)).transpose()?;
        *bytes += host.bytes();
        if *bytes > MAX_FLEET_BYTES {
            return Err(HostsError::TooLarge);
        }
    }
    Ok(hosts)
}

/// Fills in the command prefix that reaches a host.
pub fn prefix(words: &Words, host: &HostSpec) -> Result<Vec<String>, TemplateError> {
    words.fill(&Scope::default().with([("host", host.name.as_str().into())]))
}

/// Expands Slurm's notation: `a,node[01-03,7]x[1-2]`.
pub fn expand_list(list: &str) -> Result<Vec<String>, HostsError> {
    let too_many = || HostsError::TooMany(list.to_owned());
    let (mut done, mut names, mut rest) = (Vec::new(), vec![String::new()], list);
    while let Some(c) = rest.chars().next() {
        if names[0].len() > MAX_NAME_BYTES {
            return Err(HostsError::LongName);
        }
        if done.len() > MAX_HOSTS {
            return Err(too_many());
        }
        // Brackets that hold a colon are an IPv6 address.
        let ranges =
            rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).filter(|(inside, _)| !inside.contains(':'));
        if let Some((ranges, after)) = ranges {
            let numbers = expand_ranges(ranges).ok_or_else(|| HostsError::BadRanges(ranges.to_owned()))?;
            if done.len() + names.len() * numbers.len() > MAX_HOSTS {
                return Err(too_many());
            }
            names = names.iter().flat_map(|name| numbers.iter().map(move |number| format!("{name}{number}"))).collect();
            rest = after;
            continue;
        }
        rest = &rest[c.len_utf8()..];
        match c {
            '[' if !rest.contains(']') => return Err(HostsError::Unclosed(list.to_owned())),
            ',' | ' ' if names == [""] => {}
            ',' | ' ' => done.append(&mut std::mem::replace(&mut names, vec![String::new()])),
            _ => names.iter_mut().for_each(|name| name.push(c)),
        }
    }
    done.append(&mut names);
    done.retain(|name| !name.is_empty());
    if done.is_empty() { Err(HostsError::Empty) } else { Ok(done) }
}

fn expand_ranges(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, from, to) = (first.len().min(32), first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
        if from > to || numbers.len() + (to - from) as usize >= MAX_HOSTS {
            return None;
        }
        numbers.extend((from..=to).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("n[08-10,3],b", &["n08", "n09", "n10", "n3", "b"])]
    #[case("r[1-2]n[1-2]", &["r1n1", "r1n2", "r2n1", "r2n2"])]
    #[case("me@[::1]:22, a", &["me@[::1]:22", "a"])]
    fn lists_expand(#[case] list: &str, #[case] names: &[&str]) {
        assert_eq!(expand_list(list).unwrap(), names);
    }

    #[rstest]
    #[case("me@a:22", Some("me"), "a", Some(22))]
    #[case("fe80::1", None, "fe80::1", None)]
    #[case("[::1]:2200", None, "::1", Some(2200))]
    fn destinations_parse(
        #[case] text: &str,
        #[case] user: Option<&str>,
        #[case] host: &str,
        #[case] port: Option<u16>,
    ) {
        assert_eq!(
            Destination::parse(text).unwrap(),
            Destination { user: user.map(Into::into), host: host.into(), port }
        );
    }

    proptest! {
        #[test]
        fn a_list_is_bounded_and_holds_no_option(list in r"[-\[\],:@a0-9é]{0,20}") {
            let hosts = from_list(&list).unwrap_or_default();
            prop_assert!(hosts.len() <= MAX_HOSTS + list.len());
            prop_assert!(hosts.iter().all(|host| !host.address.starts_with('-')));
        }
    }
}
