//! `fabrun inspect PID`: what a hung process and its descendants are doing.

use std::fs;
use std::io;
use std::process::{Command, Stdio};

use nix::unistd::Pid;

use crate::agent::tree;
use crate::builtin::output::say;

const MAX_PROCESSES: usize = 8;

pub fn run(pid: i32) -> io::Result<()> {
    let root = Pid::from_raw(pid);
    let processes: Vec<Pid> = [root].into_iter().chain(tree::descendants(root)).take(MAX_PROCESSES).collect();
    // All states come first, because a debugger changes them and may be slow.
    for &pid in &processes {
        say(format!("pid {pid}: {}", tree::command_line(pid)))?;
        for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let read =
                |name| String::from_utf8_lossy(&fs::read(task.path().join(name)).unwrap_or_default()).into_owned();
            let status = read("status");
            let state = status.lines().find_map(|line| line.strip_prefix("State:")).unwrap_or_default().trim();
            let waiting = Some(read("wchan")).filter(|wchan| wchan.len() > 1).map(|wchan| format!(" in {wchan}"));
            say(format!("  thread {}: state {state}{}", task.file_name().display(), waiting.unwrap_or_default()))?;
        }
    }
    for pid in processes {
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
