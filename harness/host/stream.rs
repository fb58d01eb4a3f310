//! A byte stream to an agent, and the child process behind most of them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use wait_timeout::ChildExt;

use crate::sys;

pub struct ByteStream {
    pub reader: File,
    pub writer: File,
    pub carrier: Carrier,
}

/// What carries a stream. Dropping it waits briefly for the far end to finish.
#[derive(Default)]
pub struct Carrier {
    child: Option<Child>,
    complaints: Complaints,
    helper: Option<JoinHandle<()>>,
}

/// The end of what the transport wrote on stderr, which explains most faults.
#[derive(Default, Clone)]
pub struct Complaints(Arc<Mutex<Vec<u8>>>);

impl Complaints {
    pub fn add(&self, bytes: &[u8]) {
        let mut kept = sys::lock(&self.0);
        kept.extend_from_slice(bytes);
        let excess = kept.len().saturating_sub(2000);
        kept.drain(..excess);
    }
}

impl ByteStream {
    pub fn of_command(mut command: Command) -> io::Result<Self> {
        let ((reader, childs_output), (childs_input, writer)) = (io::pipe()?, io::pipe()?);
        let mut child = command.stdin(childs_input).stdout(childs_output).stderr(Stdio::piped()).spawn()?;
        let (complaints, stderr) = (Complaints::default(), child.stderr.take());
        let collected = complaints.clone();
        let helper = stderr.map(|mut stderr| {
            std::thread::spawn(move || {
                let mut buffer = [0; 1024];
                while let Ok(length @ 1..) = stderr.read(&mut buffer) {
                    collected.add(&buffer[..length]);
                }
            })
        });
        let carrier = Carrier { child: Some(child), complaints, helper };
        Ok(Self { reader: OwnedFd::from(reader).into(), writer: OwnedFd::from(writer).into(), carrier })
    }

    /// A command such as `ssh`, in a group of its own so that Ctrl-C does not cut the stream.
    pub fn of_prefix(argv: &[String]) -> io::Result<Self> {
        let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).process_group(0);
        Self::of_command(command)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))
    }
}

impl Carrier {
    pub fn of_thread(helper: JoinHandle<()>, complaints: Complaints) -> Self {
        Self { child: None, complaints, helper: Some(helper) }
    }

    /// Adds the transport's last words to the description of a fault.
    pub fn explain(&self, fault: impl std::fmt::Display) -> String {
        // Its stderr may close a moment after its stdout.
        let deadline = Instant::now() + Duration::from_millis(200);
        while self.helper.as_ref().is_some_and(|helper| !helper.is_finished()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let said =
            String::from_utf8_lossy(&sys::lock(&self.complaints.0)).split_whitespace().collect::<Vec<_>>().join(" ");
        if said.is_empty() { fault.to_string() } else { format!("{fault}: {said}") }
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child
            && !matches!(child.wait_timeout(Duration::from_secs(2)), Ok(Some(_)))
        {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
