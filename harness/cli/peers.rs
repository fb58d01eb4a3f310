//! For `doctor`: whether the hosts can resolve the addresses that tests will give them for each other.

use std::net::IpAddr;

use crate::host::error::HostError;
use crate::host::fleet::Fleet;
use crate::host::handle::Host;
use crate::host::names;
use crate::model::name_some;
use crate::plan::site::Site;

/// Each host looks up itself and the hosts after it, so many in all. All pairs of a large fleet would flood DNS.
const NAMES_PER_HOST: usize = 32;

#[derive(Default)]
pub struct PeerNames {
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// What each host says, in the fleet's order.
pub fn examine_names(fleet: &Fleet, site: &Site) -> Vec<PeerNames> {
    let mut reached: Vec<(&str, &str)> = Vec::new();
    for (position, host) in fleet.hosts.iter().enumerate().filter(|(_, host)| host.connection().failure.is_none()) {
        let by_flag = if position == 0 { &site.server_address } else { &site.client_address };
        reached.push((host.name(), by_flag.as_deref().unwrap_or(host.spec.address())));
    }
    fleet.visit_each("resolving names", |host| {
        let Some(own) = reached.iter().position(|(name, _)| *name == host.name()) else { return PeerNames::default() };
        let nearby = reached.iter().cycle().skip(own).take(reached.len().min(NAMES_PER_HOST));
        let names: Vec<&str> = nearby.map(|&(_, address)| address).filter(|it| it.parse::<IpAddr>().is_err()).collect();
        if reached.len() < 2 || names.is_empty() {
            return PeerNames::default();
        }
        look_up(host, &names).unwrap_or_else(|error| PeerNames { problems: vec![error.to_string()], notes: Vec::new() })
    })
}

fn look_up(host: &Host, names: &[&str]) -> Result<PeerNames, HostError> {
    let mut unknown = Vec::new();
    let mut looped = Vec::new();
    for (name, address) in names.iter().zip(names::resolve(&host.connect()?, names)?) {
        match address {
            None => unknown.push(name),
            Some(address) if address.is_loopback() && *name != "localhost" => looped.push(name),
            Some(_) => {}
        }
    }
    let remedy = "give each host an `address` in the hosts file, or mend DNS or /etc/hosts";
    let mut found = PeerNames::default();
    if !unknown.is_empty() {
        found.problems.push(format!("it cannot resolve {}; {remedy}", name_some(&unknown)));
    }
    if !looped.is_empty() {
        found
            .notes
            .push(format!("it resolves {} to loopback, which no other host can reach; {remedy}", name_some(&looped)));
    }
    Ok(found)
}
