//! The kinds `unit`, `client_server` and `multinode`: a first process, then any clients.

use std::time::Duration;

use super::Halt;
use super::crew::{Crew, Member, Watching};
use crate::agent::protocol::SocketWatch;
use crate::model::Role;
use crate::model::judge::{Ending, Rules};
use crate::model::verdict::Outcome;
use crate::model::verdict::Verdict;
use crate::plan::Case;
use crate::plan::launch::Launch;
use crate::suite::spec::{Ready, Start};
use crate::sys::lock;
use crate::yaml::Pattern;

/// How long the others get to end by themselves once a process has failed or skipped.
pub const PARTNER_GRACE: Duration = Duration::from_secs(2);

pub struct Pair<'a> {
    case: &'a Case,
    rules: Rules,
}

impl<'a> Pair<'a> {
    pub fn new(case: &'a Case, crew: &Crew) -> Self {
        Self { case, rules: crew.run.rules(case) }
    }

    pub fn run(&self, crew: &mut Crew, launches: Vec<Launch>) -> Result<Verdict, Halt> {
        let (first, planned) = (crew.members.len(), launches.len());
        let ending = match self.drive(crew, launches) {
            Ok(()) => Ending::Stopped,
            Err(Halt::Overdue(ending)) => ending,
            Err(halt) => return Err(halt),
        };
        let own: Vec<usize> = (first..crew.members.len()).collect();
        crew.stop(&own, ending)?;
        let mut verdict = self.judge(crew, first);
        if ending != Ending::Stopped && own.len() == 1 && planned > 1 {
            verdict.reason += "; the server never became ready, so no client was started (see `ready`)";
        }
        Ok(match ending {
            // The server ended well, but a process that it left behind kept the case waiting.
            Ending::TimedOut(_) | Ending::Idle(_) if verdict.is_pass() => self.rules.process(ending),
            _ => verdict,
        })
    }

    fn drive(&self, crew: &mut Crew, launches: Vec<Launch>) -> Result<(), Halt> {
        let first = crew.members.len();
        let troubled = |crew: &Crew| {
            crew.members[first..].iter().any(|member| !self.rules.process(self.evidence(member)).is_pass())
        };
        let stop_server = self.case.flag(|spec| spec.stop_server);
        let is_awaited =
            |member: &Member| member.ending.is_none() && !(stop_server && member.launch.seat.role == Role::Server);
        let sequential = self.case.get(|spec| spec.start) == Some(Start::Sequential);

        for launch in launches {
            let role = launch.seat.role;
            let watching = Watching::for_output(self.case, role);
            if role == Role::Server {
                let ready = Ready::of(self.case.get(|spec| spec.ready.as_ref()));
                start_server(crew, launch, watching, &ready, self.case.fixed_ports(), troubled)?;
            } else {
                let member = crew.start(launch, watching)?;
                if sequential {
                    crew.wait(None, |crew| crew.members[member].ending.is_some() || troubled(crew))?;
                }
            }
            // A client that is started now could only fail to connect, which would hide the server's skip.
            if troubled(crew) && !(self.rules.unanimous_skip && role == Role::Server) {
                break;
            }
        }
        crew.wait(None, |crew| troubled(crew) || !crew.members[first..].iter().any(is_awaited))?;
        crew.linger(PARTNER_GRACE, |crew| !crew.members[first..].iter().any(is_awaited)).map(drop)
    }

    fn evidence(&self, member: &Member) -> Ending {
        let may_fail = || self.case.specs(member.launch.seat.role).filter_map(|spec| spec.allow_failure).last();
        match member.ending {
            Some(Ending::Exited(_)) if may_fail() == Some(true) => Ending::Stopped,
            ending => ending.unwrap_or(Ending::Stopped),
        }
    }

    fn judge(&self, crew: &Crew, first: usize) -> Verdict {
        let ended = crew.ended.iter().filter(|&&member| member >= first).map(|&member| &crew.members[member]);
        let verdict =
            self.rules.case(&ended.map(|member| (member.name.clone(), self.evidence(member))).collect::<Vec<_>>());
        judge_output(self.case, &crew.members[first..].iter().collect::<Vec<_>>(), verdict)
    }
}

/// Starts a server and waits until it is ready, has ended, or `troubled` holds.
pub fn start_server(
    crew: &mut Crew,
    launch: Launch,
    watching: Watching,
    ready: &Ready,
    mut ports: Vec<u16>,
    troubled: impl Fn(&Crew) -> bool,
) -> Result<usize, Halt> {
    let port = launch.grant.port;
    let is_told_port = launch.argv.iter().chain(launch.env.values()).any(|word| word.contains(&port.to_string()));
    ports.extend(is_told_port.then_some(port));
    let socket = ready.socket.then_some(SocketWatch { ports });
    let server = crew.start(launch, Watching { socket, ready: ready.output.clone(), ..watching })?;
    if ready.socket || ready.output.is_some() || ready.after.is_some() {
        let patience = ready.after.map(|after| after.0);
        crew.wait(patience, |crew| crew.members[server].ready || crew.members[server].gone || troubled(crew))?;
    }
    Ok(server)
}

fn first_match(member: &Member, pattern: &Pattern) -> Option<String> {
    lock(&member.tap).capture.first_match(pattern).map(str::to_owned)
}

/// Forbidden output is a failure, and so beats a skip.
pub fn judge_forbidden(case: &Case, members: &[&Member], by_exits: Verdict) -> Verdict {
    for member in members.iter().filter(|_| by_exits.outcome != Outcome::Failed) {
        for pattern in case.specs(member.launch.seat.role).flat_map(|spec| spec.forbid_output.iter()) {
            if let Some(line) = first_match(member, pattern) {
                return Verdict::fail(format!("{}: forbidden output `{}`: {line}", member.name, pattern.0));
            }
        }
    }
    by_exits
}

/// A test's `expect_output` may be met by any process; a role's must be met by each of that role.
pub fn judge_output(case: &Case, members: &[&Member], by_exits: Verdict) -> Verdict {
    let by_exits = judge_forbidden(case, members, by_exits);
    if !by_exits.is_pass() {
        return by_exits;
    }
    for member in members {
        let role = member.launch.seat.role;
        let own = case.layers.iter().flat_map(|layer| layer.for_role(role).skip(usize::from(role != Role::Rank)));
        if let Some(pattern) =
            own.flat_map(|spec| spec.expect_output.iter()).find(|it| first_match(member, it).is_none())
        {
            return Verdict::fail(format!("{}: expected output `{}` is missing", member.name, pattern.0));
        }
    }
    match case.all(|spec| &spec.expect_output).find(|it| members.iter().all(|member| first_match(member, it).is_none()))
    {
        Some(pattern) => Verdict::fail(format!("expected output `{}` is missing", pattern.0)),
        None => Verdict::pass(),
    }
}
