//! How many ranks a case asks for, and on which hosts and devices they go.

use indexmap::IndexMap;

use super::launcher::Launcher;
use super::site::Seat;
use super::{Case, MAX_PROCESSES};
use crate::input::InputError;
use crate::model::ranks::{self, Worker};
use crate::model::{Memory, Role};
use crate::suite::ranks::{Action, Fault, Spread, Sums};
use crate::suite::spec::Ready;
use crate::yaml::Either;

/// Keeps `0.1` ten times over from exceeding 1.
const SLACK: f64 = 1e-9;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Size {
    Count(usize),
    PerHost(usize),
    PerDevice,
}

#[derive(Debug, Clone)]
pub struct RankRequest {
    size: Size,
    /// The kind of device that each rank is given.
    pub memory: Memory,
    pub resources: IndexMap<String, f64>,
    pub group_size: Option<usize>,
}

/// What a host offers. A resource that is not in `capacity` is unknown, and limits nothing.
#[derive(Debug, Clone)]
pub struct Room {
    pub host: usize,
    /// Of the kind that the ranks are given.
    pub devices: usize,
    pub capacity: IndexMap<String, f64>,
}

impl RankRequest {
    pub fn of(case: &Case) -> Result<Self, InputError> {
        let size = match case.get(|spec| spec.ranks.as_ref()) {
            Some(
                Either::Short(count) | Either::Long(Spread { count: Some(count), per_host: None, per_device: None }),
            ) => Size::Count(case.count("ranks", count)?),
            Some(Either::Long(Spread { count: None, per_host: Some(count), per_device: None })) => {
                Size::PerHost(case.count("ranks", count)?)
            }
            Some(Either::Long(Spread { count: None, per_host: None, per_device: Some(kind) }))
                if *kind != Memory::Host =>
            {
                Size::PerDevice
            }
            _ => {
                return Err(
                    case.error_at("ranks", "`ranks` takes a number, `per_host: N` or `per_device: cuda|neuron|rocr`")
                );
            }
        };
        let mut resources = IndexMap::new();
        for (name, amount) in case.layers.iter().flat_map(|layer| &layer.resources) {
            let name = if name.eq_ignore_ascii_case("gpu") { "cuda".to_owned() } else { name.to_lowercase() };
            match case.number("resources", amount, &case.scope)? {
                amount @ 0.0.. => resources.insert(name, amount),
                _ => return Err(case.error_at("resources", format!("`{name}` cannot be negative"))),
            };
        }
        resources.retain(|_, amount| *amount > 0.0);
        let asked = Memory::DEVICES.into_iter().find(|kind| resources.contains_key(kind.name()));
        let group_size = case.get(|spec| spec.replica_group_size.as_ref());
        let request = Self {
            size,
            memory: asked.filter(|_| size != Size::PerDevice).unwrap_or(case.memory(Role::Rank)),
            resources,
            group_size: group_size.map(|size| case.count("replica_group_size", size)).transpose()?,
        };
        request.check(case, request.fixed_count()).map(|()| request)
    }

    pub fn is_per_device(&self) -> bool {
        self.size == Size::PerDevice
    }

    pub fn fixed_count(&self) -> Option<usize> {
        if let Size::Count(count) = self.size { Some(count) } else { None }
    }

    /// Checks the keys that go with `ranks`, against the number of ranks where that is known.
    pub fn check(&self, case: &Case, count: Option<usize>) -> Result<(), InputError> {
        if let Some((count, size)) = count.zip(self.group_size).filter(|(count, size)| count % size != 0) {
            return Err(
                case.error_at("replica_group_size", format!("{count} ranks do not divide into groups of {size}"))
            );
        } else if Launcher::of(case)? != Launcher::Builtin && case.get(|spec| spec.max_restarts).unwrap_or(0) > 0 {
            return Err(case.error_at("max_restarts", "only the builtin launcher can replace ranks"));
        } else if case.get(|spec| spec.ready.as_ref()).is_some_and(|ready| Ready::of(Some(ready)).output.is_none()) {
            return Err(case.error_at("ready", "for ranks, `ready` is a regex that each of them prints"));
        }
        let scope = super::launch::process_scope(case, Role::Rank, None, count.unwrap_or(1));
        for sums in case.layers.iter().flat_map(|layer| layer.counters.values()).map(Sums::of) {
            for sum in [&sums.total, &sums.per_group, &sums.per_rank, &sums.per_process].into_iter().flatten() {
                case.number("counters", sum, &scope)?;
            }
        }
        let problem = case.all(|spec| &spec.faults).find_map(|fault| fault_problem(fault, count));
        problem.map_or(Ok(()), |why| Err(case.error_at("faults", why)))
    }

    /// How many ranks fit, and the resource that allows no more.
    fn fit(&self, room: &Room) -> Option<(usize, &str)> {
        let fit = |(name, &each): (&String, &f64)| {
            let all = *room.capacity.get(name)?;
            // A rank's part of a device cannot straddle two.
            let ranks = match name == self.memory.name() {
                true if each < 1.0 => all * (1.0 / each + SLACK).floor(),
                true => all / each.ceil(),
                false => all / each,
            };
            Some((ranks + SLACK) as usize)
        };
        self.resources.iter().filter_map(|entry| Some((fit(entry)?, entry.0.as_str()))).min()
    }

    /// How many ranks each host gets.
    fn counts(&self, rooms: &[Room]) -> Result<Vec<usize>, String> {
        let limit = |room| self.fit(room).map_or(MAX_PROCESSES, |(ranks, _)| ranks.min(MAX_PROCESSES));
        let limits: Vec<usize> = rooms.iter().map(limit).collect();
        let counts: Vec<usize> = match self.size {
            Size::PerHost(count) => vec![count; rooms.len()],
            Size::PerDevice => rooms.iter().map(|room| room.devices).collect(),
            Size::Count(count) => {
                let mut counts = vec![0; rooms.len()];
                let turns = (0..count).flat_map(|round| (0..rooms.len()).map(move |room| (round, room)));
                turns.filter(|&(round, room)| round < limits[room]).take(count).for_each(|(_, room)| counts[room] += 1);
                counts
            }
        };
        let wanted = self.fixed_count().unwrap_or(counts.iter().sum());
        let placed: usize = counts.iter().zip(&limits).map(|(count, limit)| count.min(limit)).sum();
        if wanted > MAX_PROCESSES {
            return Err(format!("{wanted} ranks are over the limit of {MAX_PROCESSES}"));
        }
        match rooms.iter().filter_map(|room| self.fit(room)).min().filter(|_| placed < wanted) {
            Some((_, name)) => Err(format!("with {} {name} each, only {placed} of {wanted} fit", self.resources[name])),
            None => Ok(counts),
        }
    }

    /// The seats, in the order of their world ranks.
    pub fn place(&self, rooms: &[Room]) -> Result<Vec<Seat>, String> {
        let each =
            self.resources.get(self.memory.name()).copied().filter(|_| self.size != Size::PerDevice).unwrap_or(1.0);
        let (sharers, device_count) =
            (((1.0 / each + SLACK) as usize).max(1), (each.ceil() as usize).min(MAX_PROCESSES));
        let mut workers = Vec::new();
        for (room, count) in rooms.iter().zip(self.counts(rooms)?) {
            let device =
                |turn| (self.memory != Memory::Host).then(|| turn / sharers * device_count % room.devices.max(1));
            workers.extend((0..count).map(|turn| Worker { node: room.host, lowest_device: device(turn) }));
        }
        let seat = |(rank, (position, standing)): (usize, (usize, _))| {
            let Worker { node: host, lowest_device: device } = workers[position];
            Seat { role: Role::Rank, rank: Some(rank), host, memory: self.memory, device, device_count, standing }
        };
        Ok(ranks::assign(&workers, self.group_size).into_iter().enumerate().map(seat).collect())
    }
}

fn fault_problem(fault: &Fault, count: Option<usize>) -> Option<String> {
    let needed = fault.ranks.iter().map(|rank| rank.saturating_add(1)).chain(fault.random).max().unwrap_or(0);
    if needed == 0 || fault.random.is_some() != fault.ranks.is_empty() {
        Some("a fault takes either `ranks` or `random`".to_owned())
    } else if fault.duration.is_some() != (fault.action == Action::Delay) {
        Some("`duration` goes with the action `delay`".to_owned())
    } else {
        count
            .filter(|&count| count < needed)
            .map(|count| format!("a fault needs {needed} ranks, and there are {count}"))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// Two hosts, with 1 and 4 GPUs. Expected: each rank's host and device.
    #[rstest]
    #[case(Size::Count(3), "licence", 9.0, Ok("00 00 10"))]
    #[case(Size::Count(4), "cuda", 1.0, Ok("00 10 11 12"))]
    #[case(Size::Count(6), "cuda", 0.4, Ok("00 00 10 10 11 11"))]
    #[case(Size::Count(2), "cuda", 2.0, Ok("10 12"))]
    #[case(Size::PerDevice, "cuda", 1.0, Ok("00 10 11 12 13"))]
    #[case(Size::Count(11), "cuda", 0.4, Err("with 0.4 cuda each, only 10 of 11 fit"))]
    #[case(Size::PerHost(2), "cuda", 1.0, Err("with 1 cuda each, only 3 of 4 fit"))]
    fn ranks_go_where_they_fit(
        #[case] size: Size,
        #[case] name: &str,
        #[case] each: f64,
        #[case] expected: Result<&str, &str>,
    ) {
        let room = |host, devices| Room { host, devices, capacity: [("cuda".to_owned(), devices as f64)].into() };
        let request =
            RankRequest { size, memory: Memory::Cuda, resources: [(name.to_owned(), each)].into(), group_size: None };
        let digits = |seat: &Seat| format!("{}{}", seat.host, seat.device.unwrap());
        let placed = request
            .place(&[room(0, 1), room(1, 4)])
            .map(|seats| seats.iter().map(digits).collect::<Vec<_>>().join(" "));
        assert_eq!(placed.as_deref().map_err(String::as_str), expected);
    }
}
