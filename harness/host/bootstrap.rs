//! Starts the agent through a remote `sh`, copying the executable first if the host lacks this build.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::poll::PollFlags;

use super::stream::ByteStream;
use super::transport::Fault;
use crate::agent::protocol;
use crate::model::stable_hash;
use crate::sys;

const SCRIPT: &str = include_str!("bootstrap.sh");
const EXECUTABLE: &str = "/proc/self/exe";
/// How much a shell profile may print.
const MAX_BANNER_BYTES: usize = 1 << 20;

pub struct Bootstrap<'a> {
    pub agent_dir: Option<&'a str>,
    /// Whether the running executable can act as the agent.
    pub can_serve: bool,
    /// How long the host may be silent.
    pub patience: Duration,
    /// Called when the remote shell first answers.
    pub on_contact: &'a mut dyn FnMut(),
}

impl Bootstrap<'_> {
    pub fn run(&mut self, stream: &mut ByteStream) -> Result<(), Fault> {
        match self.converse(stream) {
            Ok(None) => Ok(()),
            Ok(Some(why)) => Err(Fault::Lasting(format!(
                "the agent cannot run there:{why} pass --agent-dir with a directory that is writable and not noexec, \
                 or install fabrun {} on the host",
                env!("CARGO_PKG_VERSION")
            ))),
            Err(error) => Err(Fault::Transient(stream.carrier.explain(error))),
        }
    }

    /// Returns the host's reasons if it refuses.
    fn converse(&mut self, stream: &mut ByteStream) -> io::Result<Option<String>> {
        let executable = File::open(EXECUTABLE)?;
        let size = executable.metadata()?.len();
        let own = nix::sys::utsname::uname()?;
        let variables = [
            ("build", if self.can_serve { build_id(&executable)? } else { String::new() }),
            ("size", size.to_string()),
            ("machine", format!("{} {}", own.sysname().display(), own.machine().display())),
            ("protocol", protocol::VERSION.to_owned()),
            ("agent_dir", self.agent_dir.unwrap_or_default().to_owned()),
        ];
        let assignments: String =
            variables.iter().map(|(name, value)| format!("{name}={}\n", shell_words::quote(value))).collect();
        self.send(stream, format!("{assignments}{SCRIPT}boot\n").as_bytes())?;
        loop {
            let word = self.next_marked_line(stream)?;
            (self.on_contact)();
            match word.as_str() {
                "start" => return Ok(None),
                "send" => self.send(stream, File::open(EXECUTABLE)?)?,
                refusal => return Ok(Some(format!(" {}", refusal.trim_start_matches("fail").trim()))),
            }
        }
    }

    /// Writes in pieces that a ready pipe takes whole, so that a silent host cannot block it.
    fn send(&self, stream: &mut ByteStream, source: impl Read) -> io::Result<()> {
        let (mut source, mut piece) = (io::BufReader::with_capacity(1 << 16, source), [0; libc::PIPE_BUF]);
        while let length @ 1.. = source.read(&mut piece)? {
            if !sys::poll(&[(stream.writer.as_fd(), PollFlags::POLLOUT)], Some(self.patience))?[0] {
                return Err(io::Error::other("the copy of the agent stalled"));
            }
            stream.writer.write_all(&piece[..length]).map_err(|_| io::Error::other("the stream closed"))?;
        }
        Ok(())
    }

    /// Reads byte by byte, because what follows the last line is the agent's.
    fn next_marked_line(&self, stream: &mut ByteStream) -> io::Result<String> {
        let (mut line, mut byte) = (Vec::new(), [0]);
        for _ in 0..MAX_BANNER_BYTES {
            if !sys::readable_within(&stream.reader, self.patience)? {
                return Err(io::Error::other(format!("no answer within {:?}", self.patience)));
            }
            stream.reader.read_exact(&mut byte).map_err(|_| io::Error::other("the stream closed"))?;
            if byte != *b"\n" {
                line.push(byte[0]);
            } else if let Some(word) = std::mem::take(&mut line).strip_prefix(b"@fabrun ") {
                return Ok(String::from_utf8_lossy(word).trim().to_owned());
            }
        }
        Err(io::Error::other("the shell's profile printed over 1 MiB"))
    }
}

/// The linker's build id, which survives copying, or else the file's size and age.
fn build_id(executable: &File) -> io::Result<String> {
    let mut start = Vec::new();
    executable.take(4096).read_to_end(&mut start)?;
    let facts = executable.metadata()?;
    let note = [&3_u32.to_ne_bytes()[..], b"GNU\0"].concat();
    let stamp = match start.windows(note.len()).position(|window| window == note) {
        Some(at) => format!("{:?}", start.get(at..at + 28)),
        None => format!("{}.{}", facts.mtime(), facts.mtime_nsec()),
    };
    Ok(format!("{:016x}", stable_hash(format!("{stamp} {}", facts.len()))))
}
