//! The hosts of a run, and where on them a case's processes sit.

use super::Case;
use super::hosts::HostSpec;
use super::ranks::{RankRequest, Room};
use crate::input::InputError;
use crate::model::ranks::Standing;
use crate::model::{Memory, Role};
use crate::suite::spec::{Kind, Shape};

/// The hosts and the flags that shape commands.
#[derive(Debug, Clone, Default)]
pub struct Site {
    pub hosts: Vec<HostSpec>,
    /// Server and client, as indices into `hosts`. Cases take the pairs in turn.
    pub pairs: Vec<(usize, usize)>,
    pub env: Vec<(String, String)>,
    pub server_args: Vec<String>,
    pub client_args: Vec<String>,
    pub server_address: Option<String>,
    pub client_address: Option<String>,
    pub good_address: Option<String>,
    /// A command that every test program is run under.
    pub wrapper: Vec<String>,
    pub assumed_devices: Vec<(Memory, usize)>,
    pub shard_index: usize,
    /// The runner's own environment, for `pass_env`.
    pub runner_env: Vec<(String, String)>,
}

/// One process's place in its case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seat {
    pub role: Role,
    /// Set where several processes share the role.
    pub rank: Option<usize>,
    pub host: usize,
    pub memory: Memory,
    /// Set where the device is not the worker's own.
    pub device: Option<usize>,
    /// How many devices it uses, from `device` on.
    pub device_count: usize,
    pub standing: Standing,
}

impl Seat {
    pub fn new(role: Role, host: usize) -> Self {
        Self {
            role,
            rank: None,
            host,
            memory: Memory::Host,
            device: None,
            device_count: 1,
            standing: Standing::default(),
        }
    }

    pub fn label(&self) -> String {
        self.role.label(self.rank)
    }
}

impl Site {
    pub fn is_local(&self) -> bool {
        self.hosts.iter().all(|host| host.destination.is_none())
    }

    /// The hosts that a case with this pair may use, the first process's first.
    pub fn hosts_for(&self, case: &Case, pair: usize) -> Vec<usize> {
        let ((server, client), count) = (self.pairs[pair], self.hosts.len());
        match case.test.shape {
            _ if case.test.kind == Kind::Sweep => (0..count).collect(),
            Shape::Unit if case.test.kind != Kind::Rust => vec![server],
            Shape::Unit | Shape::ClientServer => vec![server, client],
            Shape::Multinode => {
                let others = (0..count).map(|step| (client + step) % count);
                [server].into_iter().chain(others.filter(|&host| host == client || host != server)).collect()
            }
            Shape::Ranks => (0..count).collect(),
        }
    }

    /// The processes of a case on one of the pairs, as far as they are known without asking a host.
    pub fn seats(&self, case: &Case, pair: usize) -> Result<Vec<Seat>, InputError> {
        self.seats_on(case, &self.hosts_for(case, pair))
    }

    pub fn seats_on(&self, case: &Case, hosts: &[usize]) -> Result<Vec<Seat>, InputError> {
        let seat = |role, rank, host| Seat { rank, memory: case.memory(role), ..Seat::new(role, host) };
        let others = &hosts[1.min(hosts.len() - 1)..];
        Ok(match case.test.shape {
            // A Rust case launches nothing itself, but holds the hosts for the tests that it runs.
            Shape::Unit => hosts.iter().map(|&host| seat(Role::Host, None, host)).collect(),
            Shape::ClientServer => vec![seat(Role::Server, None, hosts[0]), seat(Role::Client, None, others[0])],
            Shape::Multinode => {
                let count =
                    case.get(|spec| spec.clients.as_ref()).map_or(Ok(2), |count| case.count("clients", count))?;
                let chosen: Vec<usize> = case
                    .all(|spec| &spec.clients_on)
                    .map(|&side| if side == Role::Server { hosts[0] } else { others[0] })
                    .collect();
                let others = if chosen.is_empty() { others } else { &chosen };
                let clients =
                    (1..=count).zip(others.iter().cycle()).map(|(rank, &host)| seat(Role::Client, Some(rank), host));
                [seat(Role::Server, None, hosts[0])].into_iter().chain(clients).collect()
            }
            Shape::Ranks => {
                let request = RankRequest::of(case)?;
                let devices = self.assumed_count(request.memory).max(1);
                let rooms: Vec<Room> =
                    hosts.iter().map(|&host| Room { host, devices, capacity: Default::default() }).collect();
                request.place(&rooms).map_err(|why| case.error_at("ranks", why))?
            }
        })
    }
}
