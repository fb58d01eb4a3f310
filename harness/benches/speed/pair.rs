//! What fabrun adds to a trivial client/server pair. This executable plays both sides.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::support::Sandbox;
use crate::support::sshd::Sshd;
use crate::{median_ms, numbers};

const PAIRS: usize = 300;

pub fn play_role(words: &[String]) -> bool {
    match words {
        [role, port] if role == "server" => {
            let listener = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
            println!("{:5}", listener.local_addr().unwrap().port());
            listener.accept().unwrap().0.write_all(b"x").unwrap();
        }
        [role, port] if role == "client" => {
            TcpStream::connect(format!("127.0.0.1:{port}")).unwrap().read_exact(&mut [0]).unwrap()
        }
        _ => return false,
    }
    true
}

/// The fastest way by hand: the server says through a pipe that it is ready.
fn by_hand() {
    let own = std::env::current_exe().unwrap();
    let mut server = Command::new(&own).args(["server", "0"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut port = [0; 6];
    server.stdout.as_mut().unwrap().read_exact(&mut port).unwrap();
    assert!(Command::new(&own).args(["client", str::from_utf8(&port).unwrap().trim()]).status().unwrap().success());
    assert!(server.wait().unwrap().success());
}

/// Whole runs are timed, so start-up, connecting and the reports are included.
pub fn measure(title: &str, sandbox: &Sandbox, flags: &str) {
    let command = format!("'{} {{{{role}}}} {{{{port}}}}'", std::env::current_exe().unwrap().display());
    sandbox.write(
        "suites/s.yaml",
        format!("tests: {{name: t, kind: client_server, params: {{n: {}}}, command: {command}}}", numbers(PAIRS)),
    );
    let bare = median_ms(5, || (0..PAIRS).for_each(|_| by_hand())) / PAIRS as f64;
    let ours = median_ms(5, || drop(sandbox.fabrun(&format!("run --all -j 1 {flags}")).exits(0))) / PAIRS as f64;
    println!("{title}: {bare:.2} ms by hand, {ours:.2} ms under fabrun, {:.2} ms added", ours - bare);
}

pub fn local() {
    measure("trivial pair, local", &Sandbox::new(), "");
}

pub fn over_ssh() {
    let sandbox = Sandbox::new();
    let _sshd = Sshd::start(&sandbox, "");
    measure("trivial pair, SSH", &sandbox, "--ssh-config ssh_config --server a --client b --server-address 127.0.0.1");
}

pub fn many_hosts() {
    let sandbox = Sandbox::with_test(&format!("params: {{n: {}}}, command: 'true'", numbers(16)));
    let _sshd = Sshd::start(&sandbox, "");
    for cache in ["empty", "filled"] {
        let took = median_ms(1, || drop(sandbox.run("--ssh-config ssh_config --hosts n[01-32]").exits(0)));
        println!("32 SSH hosts, agent cache {cache}: {:.2} s for the whole run", took / 1e3);
    }
}

/// How long remote processes that ignore TERM outlive the runner or its connection.
pub fn cleanup() {
    use nix::sys::signal::{Signal, kill};
    for signal in [Some(Signal::SIGKILL), Some(Signal::SIGTERM), Some(Signal::SIGINT), None] {
        let sandbox = Sandbox::with_test(
            r#"command: [sh, -c, 'trap "" TERM; test -e pid && exit; echo $$ > new; mv new pid; exec sleep 600']"#,
        );
        let sshd = Sshd::start(&sandbox, "");
        let runner = sandbox.start("run --all --ssh-config ssh_config --server a");
        sandbox.wait_for("pid");
        let process = format!("/proc/{}", sandbox.read("pid").trim());
        let took = median_ms(1, || {
            match signal {
                Some(signal) => runner.signal(signal),
                None => sshd.connections().into_iter().for_each(|pid| kill(pid, Signal::SIGKILL).unwrap()),
            }
            crate::support::eventually("it ends", || !std::path::Path::new(&process).exists());
        });
        println!(
            "a remote process is gone {took:.0} ms after {}",
            signal.map_or("a killed connection", Signal::as_str)
        );
    }
}
