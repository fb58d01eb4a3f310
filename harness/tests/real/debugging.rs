//! Backtraces, and `fabrun debug` on a pseudo-terminal, against a program that crashes.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::support::sshd::Sshd;
use crate::support::{Sandbox, eventually, succeed};

crate::trials! {
    ["cc", "gdb", "cores?"] => a_crash_gets_its_file_and_line, a_crash_inside_a_script_does_too, a_core_that_is_cut_short_is_called_that;
    ["cc", "gdb", "eu-stack"] => a_hang_gets_its_file_and_line, the_client_is_debugged_here, the_server_is_debugged_here;
    ["cc", "gdb", "sshd"] => the_client_is_debugged_over_ssh;
}

const PROGRAM: &str = "#include <unistd.h>
int *nowhere;
void crash(int answer) { *nowhere = answer; }
void hang(void) { for (;;) pause(); }
int main(int count, char **words) { if (count > 1) hang(); crash(42); }
";

fn project(keys: &str) -> Sandbox {
    let sandbox = Sandbox::with_test(keys);
    sandbox.write("bug.c", PROGRAM);
    sandbox.write("bin/.keep", "");
    succeed(sandbox.tool("cc").args(["-g", "-o", "bin/bug", "bug.c"]));
    sandbox
}

fn a_crash_gets_its_file_and_line() {
    let sandbox = project("command: bug");
    let ran = sandbox.run("").exits(1).ends("failed", "SIGSEGV").says("crash (answer=42) at bug.c:3");
    assert!(ran.process(0, 0)["backtrace"].as_str().unwrap().contains("bug.c:5"));
    let names = std::fs::read_dir(sandbox.root()).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().contains("core")).count(), 0);
    assert!(sandbox.run("--no-backtraces").exits(1).process(0, 0)["backtrace"].is_null());
}

fn a_crash_inside_a_script_does_too() {
    project("script: 'bug; true'").run("").exits(1).says("bug.c:3");
}

fn a_core_that_is_cut_short_is_called_that() {
    project("command: prlimit --core=65536 bug").run("").exits(1).says("its core was cut short");
}

fn a_hang_gets_its_file_and_line() {
    project("command: bug hangs, timeout: 2s").run("").exits(1).ends("failed", "timeout").says("bug.c:4");
}

/// `fabrun` on a terminal, and all that it has shown.
struct Terminal {
    fabrun: Child,
    keyboard: File,
    screen: Arc<Mutex<String>>,
}

impl Terminal {
    fn open(sandbox: &Sandbox, arguments: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let tty = || pty.slave.try_clone().unwrap();
        let mut command = sandbox.command(arguments);
        let fabrun = command.env("TERM", "dumb").stdin(tty()).stdout(tty()).stderr(tty()).spawn().unwrap();
        let (keyboard, screen) = (File::from(pty.master), Arc::new(Mutex::new(String::new())));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                *shown.lock().unwrap() += &String::from_utf8_lossy(&bytes[..length]);
            }
        });
        Self { fabrun, keyboard, screen }
    }

    /// Waits for this text, forgets the screen up to there, and types.
    fn on(&mut self, text: &str, keys: &str) {
        eventually(text, || self.screen.lock().unwrap().contains(text));
        let mut screen = self.screen.lock().unwrap();
        *screen = screen.split_once(text).unwrap().1.to_owned();
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn quit(mut self, sandbox: &Sandbox) {
        self.on("(gdb) ", "quit\n");
        self.on("(y or n) ", "y\n");
        assert!(self.fabrun.wait().unwrap().success());
        assert!(tcgetattr(&self.keyboard).unwrap().local_flags.contains(LocalFlags::ECHO));
        eventually("nothing is left", || sandbox.survivors().is_empty());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.fabrun.kill(), self.fabrun.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.screen.lock().unwrap());
        }
    }
}

/// No debugger could start within the time limit.
fn debug_client(sandbox: &Sandbox, flags: &str) {
    let mut terminal = Terminal::open(sandbox, &format!("debug s::t --role client {flags}"));
    terminal.on("(gdb) ", "run\n");
    assert!(sandbox.path("served").exists());
    terminal.on("SIGSEGV", "");
    terminal.on("(gdb) ", "print answer + 1\n");
    terminal.on("= 43", "");
    terminal.quit(sandbox);
}

const PAIR: &str = "timeout: 1ms, ready: up, server: {script: 'touch served; echo up; sleep 600'}, client: bug";

fn the_client_is_debugged_here() {
    let sandbox = project(PAIR);
    debug_client(&sandbox, "");
    sandbox.fabrun("debug s::t --role rank").exits(2).says("it has: server, client");
}

fn the_client_is_debugged_over_ssh() {
    let sandbox = project(PAIR);
    let _sshd = Sshd::start(&sandbox, "");
    debug_client(&sandbox, "--ssh-config ssh_config --server a --client b");
}

/// Ctrl-C goes to the program, and does not end the run.
fn the_server_is_debugged_here() {
    let sandbox = project("ready: {after: 1s}, server: bug hangs, client: touch called");
    let mut terminal = Terminal::open(&sandbox, "debug s::t --role server");
    terminal.on("(gdb) ", "break hang\n");
    assert!(!sandbox.path("called").exists());
    terminal.on("(gdb) ", "run\n");
    terminal.on("(gdb) ", "continue\n");
    sandbox.wait_for("called");
    terminal.on("Continuing", "\x03");
    terminal.on("SIGINT", "");
    terminal.quit(&sandbox);
}
