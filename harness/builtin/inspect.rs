//! `fabrun inspect` and `fabrun states`: what a hung process and its descendants are doing.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::process::{Command, Stdio};

use nix::unistd::Pid;

use crate::agent::tree;
use crate::builtin::output::say;
use crate::model::ProcessState;

const MAX_PROCESSES: usize = 8;

fn family(pid: i32) -> Vec<Pid> {
    let root = Pid::from_raw(pid);
    [root].into_iter().chain(tree::descendants(root)).take(MAX_PROCESSES).collect()
}

fn state_of(processes: &[Pid]) -> ProcessState {
    let mut lines = Vec::new();
    let mut patterns = BTreeSet::new();
    for &pid in processes {
        lines.push(format!("pid {pid}: {}", tree::command_line(pid)));
        for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let read =
                |name| String::from_utf8_lossy(&fs::read(task.path().join(name)).unwrap_or_default()).into_owned();
            let status = read("status");
            let mut state =
                status.lines().find_map(|line| line.strip_prefix("State:")).unwrap_or_default().trim().to_owned();
            let waiting_in = read("wchan");
            // It is "0" for a thread that runs.
            if waiting_in.len() > 1 {
                state += &format!(" in {waiting_in}");
            }
            lines.push(format!("  thread {}: state {state}", task.file_name().display()));
            // A thread's name may hold its rank.
            patterns.insert(format!("{} {state}", read("comm").replace(char::is_numeric, "")));
        }
    }
    ProcessState { pattern: patterns.into_iter().collect(), text: lines.join("\n") }
}

pub fn print_states(pids: &[i32]) -> io::Result<()> {
    for &pid in pids {
        say(serde_json::to_string(&state_of(&family(pid)))?)?;
    }
    Ok(())
}

pub fn run(pid: i32) -> io::Result<()> {
    let processes = family(pid);
    // All states come first, because a debugger changes them and may be slow.
    say(state_of(&processes).text)?;
    for pid in processes {
        // A debugger would hang until the process wakes, which may be never.
        if fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains("State:\tD")) {
            say(format!("no stacks of pid {pid}: it cannot be interrupted"))?;
            continue;
        }
        match stacks(pid) {
            Some(stacks) => say(format!("stacks of pid {pid}:\n{}", stacks.trim_end()))?,
            None => return say("no stacks: neither eu-stack nor gdb is installed"),
        }
    }
    Ok(())
}

fn stacks(pid: Pid) -> Option<String> {
    let debuggers = [&["eu-stack", "-n", "64"][..], &["gdb", "-nx", "-batch", "-ex", "thread apply all bt 64"]];
    debuggers.into_iter().find_map(|argv| {
        let mut command = Command::new(argv[0]);
        // An empty value keeps them from downloading symbols.
        command.args(&argv[1..]).args(["-p", &pid.to_string()]).env("DEBUGINFOD_URLS", "").stdin(Stdio::null());
        let output = command.output().ok()?;
        Some(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    })
}
