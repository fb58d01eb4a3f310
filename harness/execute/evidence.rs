//! Evidence of a hang, gathered before the processes are ended.

use std::time::Duration;

use super::crew::Crew;
use crate::agent::command::OWN_NAME;
use crate::host::query;

const PATIENCE: Duration = Duration::from_secs(20);
/// Of a larger group, only the first are looked at.
const MAX_INSPECTED: usize = 64;
const MAX_REPORTED_CHARS: usize = 8000;

/// Writes each running member's state and stacks beside its log, and keeps their start for the report.
pub fn gather(crew: &mut Crew, members: &[usize]) {
    let running = members.iter().filter_map(|&position| {
        let member = &crew.members[position];
        Some((position, member.launch.seat.host, member.pid.filter(|_| member.exit.is_none())?))
    });
    let run = crew.run;
    let found = run.hosts.map(
        "looking at hung processes",
        &running.take(MAX_INSPECTED).collect::<Vec<_>>(),
        |&(position, host, pid)| {
            let program = run.program(host, [OWN_NAME, "inspect", &pid.to_string()].map(str::to_owned).into());
            let answer = run.hosts[host].link().and_then(|link| query::run(&link, program, PATIENCE));
            (position, answer.map_or_else(|error| format!("no evidence: {error}"), |answer| answer.text()))
        },
    );
    for (position, evidence) in found {
        let member = &mut crew.members[position];
        if let Err(error) = std::fs::write(member.log.with_extension("hang.log"), &evidence) {
            crew.warnings.push(format!("cannot write the stacks of {}: {error}", member.name));
        }
        member.hang = Some(evidence.chars().take(MAX_REPORTED_CHARS).collect());
    }
}
