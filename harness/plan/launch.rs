//! From a case to the exact processes that it launches.

use indexmap::IndexMap;
use minijinja::Value;

use super::Case;
use super::launcher::{Launcher, Meeting};
use super::site::{Seat, Site};
use crate::format::process::ProcessRecord;
use crate::input::InputError;
use crate::model::devices::DeviceRecord;
use crate::model::devices::Inventory;
use crate::model::{Memory, Role, glob_matches, masked};
use crate::suite::spec::{Kind, Layer, Shape, Spec};
use crate::suite::template::{Scope, TemplateError, print};
use crate::suite::validate::LAUNCH_NAMES;
use crate::suite::words::Word;

/// What every rank is told, with the placeholder that has the same value.
const RANK_VARIABLES: [(&str, &str); 7] = [
    ("RANK", "rank"),
    ("WORLD_SIZE", "world_size"),
    ("LOCAL_RANK", "local_rank"),
    ("LOCAL_WORLD_SIZE", "local_world_size"),
    ("NODE_RANK", "node_rank"),
    ("MASTER_ADDR", "server_address"),
    ("MASTER_PORT", "port"),
];

/// Why a process's command cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("the command is empty")]
    Empty,
    #[error("the test needs a `command`")]
    Missing,
    #[error("the test needs a `command` or a `{}`", .0.name())]
    MissingForSide(Role),
}

/// What the hosts have granted to one process.
#[derive(Debug, Clone, Default)]
pub struct Grant {
    pub port: u16,
    pub tmp: String,
    /// The directory that the test's program is in.
    pub program_dir: String,
    pub device: Option<DeviceRecord>,
    /// Variables that pin the process to its device.
    pub env: Vec<(String, String)>,
    /// Each fixture's name and values.
    pub fixtures: Vec<(String, Value)>,
    pub fixture_env: Vec<(String, String)>,
}

impl Grant {
    pub fn pin(&mut self, site: &Site, case: &Case, seat: &Seat, inventory: &Inventory, index: usize) {
        self.device = Some(inventory.record(seat.memory, index, &case.provider(), &site.hosts[seat.host].nics));
        self.env = inventory.pinning_env(seat.memory, index, seat.role);
    }
}

/// A process, ready to start.
#[derive(Debug, Clone)]
pub struct Launch {
    pub seat: Seat,
    /// The test's program, as it is looked up on the host.
    pub program: String,
    pub argv: Vec<String>,
    pub env: IndexMap<String, String>,
    pub cwd: Option<String>,
    pub grant: Grant,
}

impl Launch {
    /// A command that is not a test's.
    pub fn helper(host: usize, argv: Vec<String>, env: IndexMap<String, String>) -> Self {
        let program = argv.first().cloned().unwrap_or_default();
        Self { seat: Seat::new(Role::Host, host), program, argv, env, cwd: None, grant: Grant::default() }
    }

    pub fn is_run_from(&self, directory: &str) -> bool {
        let is_relative = self.program.contains('/') && !self.program.starts_with('/');
        self.program.starts_with(directory)
            || (is_relative && self.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(directory)))
    }

    pub fn record(&self, site: &Site) -> ProcessRecord {
        ProcessRecord {
            role: self.seat.role,
            rank: self.seat.rank,
            host: site.hosts[self.seat.host].name.clone(),
            argv: self.argv.clone(),
            env: self.env.iter().map(|(name, value)| (name.clone(), masked(name, value).to_owned())).collect(),
            device: self.grant.device.clone(),
            exit_code: None,
            signal: None,
            status: None,
            log: None,
            output: String::new(),
            hang: None,
        }
    }
}

impl Site {
    pub fn launches(&self, case: &Case, seats: &[Seat], grants: Vec<Grant>) -> Result<Vec<Launch>, InputError> {
        let launch =
            |(&seat, grant)| self.launch(case, seats, seat, grant).map_err(|why| case.error_at("command", why));
        seats.iter().zip(grants).filter(|_| case.test.kind != Kind::Rust).map(launch).collect()
    }

    /// The launches with stand-ins for what only a host can grant.
    pub fn preview(&self, case: &Case, seats: &[Seat]) -> Result<Vec<Launch>, InputError> {
        let grant = |seat: &Seat| {
            let mut grant = Grant {
                port: 20000,
                tmp: "/tmp/fabrun-case".to_owned(),
                program_dir: self.hosts[seat.host].binpath.clone().unwrap_or("BINPATH".to_owned()),
                ..Grant::default()
            };
            for used in &case.test.fixtures {
                let stand_in = |value| {
                    if value == "port" { Value::from(20001) } else { format!("<{}.{value}>", used.name).into() }
                };
                grant.fixtures.push((
                    used.name.clone(),
                    Scope::default().with(used.value_names().map(|value| (value, stand_in(value)))).to_value(),
                ));
            }
            if seat.memory != Memory::Host {
                let count = self.assumed_count(seat.memory).max(1);
                grant.pin(
                    self,
                    case,
                    seat,
                    &Inventory::assumed(count),
                    seat.device.unwrap_or(self.shard_index) % count,
                );
            }
            grant
        };
        self.launches(case, seats, seats.iter().map(grant).collect())
    }

    /// What a case launches on one of the pairs, each variant once. It also checks the case's keys.
    pub fn preview_case(&self, case: &Case, pair: usize) -> Result<Vec<Launch>, InputError> {
        case.check_study()?;
        let mut all = Vec::new();
        for form in case.forms() {
            let mut launches = self.preview(form, &self.seats(form, pair)?)?;
            if form.test.shape == Shape::Ranks {
                let meeting = Meeting { wrapper: &|_| vec!["fabrun".to_owned(), "rank".to_owned()], port: 20001 };
                launches.extend(Launcher::of(form)?.launches(self, form, &launches, &meeting)?);
            }
            all.append(&mut launches);
        }
        Ok(all)
    }

    /// How many devices a plan takes each host to have: one of each kind, unless it was told.
    pub fn assumed_count(&self, kind: Memory) -> usize {
        let given = self.assumed_devices.iter().rfind(|(given, _)| *given == kind);
        given.map_or(usize::from(self.assumed_devices.is_empty()), |(_, count)| *count)
    }

    /// A program's name as it is looked up on a host.
    pub fn program(&self, case: &Case, host: usize, name: &str) -> String {
        match &self.hosts[host].binpath {
            Some(directory) if case.test.convention.binpath_only && !name.contains('/') => {
                format!("{}/{name}", directory.trim_end_matches('/'))
            }
            _ => name.to_owned(),
        }
    }

    /// The variables that every command on a host gets.
    pub fn host_env(&self, host: usize) -> IndexMap<String, String> {
        self.env.iter().cloned().chain(self.hosts[host].env.clone()).collect()
    }

    /// The names that a process's commands see.
    pub fn launch_scope(&self, case: &Case, seats: &[Seat], seat: Seat, grant: &Grant) -> Scope {
        let address =
            |given: &Option<String>, seat: &Seat| given.clone().unwrap_or(self.hosts[seat.host].address.clone());
        let server_address = address(&self.server_address, &seats[0]);
        let client = if seat.role == Role::Client { &seat } else { seats.get(1).unwrap_or(&seat) };
        process_scope(case, seat.role, seat.rank, seats.len()).with(grant.fixtures.iter().cloned()).with([
            ("port", Value::from(grant.port)),
            ("local_rank", seat.standing.local_rank.into()),
            ("local_world_size", seat.standing.local_size.into()),
            ("node_rank", seat.standing.node_rank.into()),
            ("tmp", grant.tmp.as_str().into()),
            ("binpath", self.hosts[seat.host].binpath.clone().into()),
            ("program_dir", grant.program_dir.as_str().into()),
            ("server_host", self.hosts[seats[0].host].address.as_str().into()),
            ("client_host", self.hosts[seats.get(1).unwrap_or(&seat).host].address.as_str().into()),
            ("good_address", self.good_address.as_ref().unwrap_or(&server_address).into()),
            ("server_address", server_address.into()),
            ("client_address", address(&self.client_address, client).into()),
            ("device", grant.device.as_ref().map(|device| device.index).into()),
            ("nic", grant.device.as_ref().and_then(|device| device.nic.clone()).into()),
            ("forbids_output", case.specs(seat.role).any(|spec| !spec.forbid_output.is_empty()).into()),
        ])
    }

    fn launch(&self, case: &Case, seats: &[Seat], seat: Seat, grant: Grant) -> Result<Launch, CommandError> {
        let convention = &case.test.convention;
        let scope = self.launch_scope(case, seats, seat, &grant);
        let mut specs = process_specs(case, seat.role, &scope)?;
        specs.extend(applicable(&convention.launch_rules, seat.role, &scope)?);

        let mut argv = Vec::new();
        for word in words(case, seat.role, &specs)? {
            argv.extend(word.fill(&scope)?);
        }
        let first = argv.first_mut().ok_or(CommandError::Empty)?;
        *first = self.program(case, seat.host, first);
        let program = first.clone();
        argv.extend_from_slice(match seat.role {
            Role::Client if !convention.peers => &self.client_args,
            Role::Server | Role::Client => &self.server_args,
            Role::Host | Role::Rank => &[],
        });
        argv.splice(..0, self.wrapper.iter().cloned());

        let is_passed = |name: &str| case.all(|spec| &spec.pass_env).any(|glob| glob_matches(glob, name));
        let mut env: IndexMap<_, _> = self.runner_env.iter().filter(|(name, _)| is_passed(name)).cloned().collect();
        env.extend(self.host_env(seat.host));
        if seat.role == Role::Rank {
            let value = |name| scope.get(name).map(print).unwrap_or_default();
            env.extend(RANK_VARIABLES.map(|(variable, name)| (variable.to_owned(), value(name))));
            env.insert("PYTHONUNBUFFERED".to_owned(), "1".to_owned());
        }
        env.extend(grant.fixture_env.iter().chain(&grant.env).cloned());
        for (name, value) in specs.iter().flat_map(|spec| &spec.env) {
            env.insert(name.clone(), value.fill(&scope)?);
        }
        let cwd = specs.iter().rev().find_map(|spec| spec.cwd.as_ref()).map(|cwd| cwd.fill(&scope)).transpose()?;
        Ok(Launch { seat, program, argv, env, cwd, grant })
    }
}

pub fn process_scope(case: &Case, role: Role, rank: Option<usize>, world_size: usize) -> Scope {
    case.scope.with([
        ("role", Value::from(role.name())),
        ("memory", case.memory(role).name().into()),
        ("rank", rank.unwrap_or(usize::from(role == Role::Client)).into()),
        ("world_size", world_size.into()),
    ])
}

/// The case's layers for one role, then its convention's rules for the test.
pub fn process_specs<'a>(case: &'a Case, role: Role, scope: &Scope) -> Result<Vec<&'a Spec>, CommandError> {
    Ok(case.specs(role).chain(applicable(&case.test.convention.test_rules, role, scope)?).collect())
}

fn applicable<'a>(rules: &'a [Layer], role: Role, scope: &Scope) -> Result<Vec<&'a Spec>, CommandError> {
    let mut specs = Vec::new();
    for rule in rules {
        if rule.condition.as_ref().map_or(Ok(true), |condition| condition.holds(scope))? {
            specs.extend(rule.for_role(role));
        }
    }
    Ok(specs)
}

fn words<'a>(case: &'a Case, role: Role, specs: &[&'a Spec]) -> Result<impl Iterator<Item = &'a Word>, CommandError> {
    let command = case.get(|spec| spec.command_for(role)).ok_or(match role {
        Role::Server | Role::Client => CommandError::MissingForSide(role),
        Role::Host | Role::Rank => CommandError::Missing,
    })?;
    Ok(command.0.iter().chain(specs.iter().flat_map(|spec| &spec.args).flat_map(|args| &args.0)))
}

/// What exclusion patterns are searched in: each role's program and test arguments.
pub fn base_commands(case: &Case) -> Result<Vec<String>, InputError> {
    let is_launch_name = |path: &str| {
        let name = path.split('.').next().unwrap_or(path);
        LAUNCH_NAMES.contains(&name) || case.test.fixtures.iter().any(|used| used.name == name)
    };
    let clients = case.get(|spec| spec.clients.as_ref()).map(|count| case.count("clients", count)).transpose()?;
    let world_size = match case.test.shape {
        Shape::Multinode => clients.unwrap_or(2) + 1,
        Shape::Ranks => super::ranks::RankRequest::of(case)?.fixed_count().unwrap_or(1),
        Shape::Unit | Shape::ClientServer => case.roles().len(),
    };
    let base_command = |&role: &Role| {
        let scope = process_scope(case, role, None, world_size);
        let mut filled = Vec::new();
        for word in words(case, role, &process_specs(case, role, &scope)?)? {
            if !word.template.placeholders().any(|expr| expr.names().any(is_launch_name)) {
                filled.extend(word.fill(&scope)?);
            }
        }
        if let Some(program) = filled.first_mut() {
            program.drain(..program.rfind('/').map_or(0, |slash| slash + 1));
        }
        Ok(filled.join(" "))
    };
    case.roles()
        .iter()
        .map(base_command)
        .collect::<Result<_, CommandError>>()
        .map_err(|why| case.error_at("command", why))
}
