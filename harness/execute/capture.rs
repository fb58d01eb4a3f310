//! What happens to a process's output as it arrives: the log file, an excerpt, and line readers.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::time::Instant;

use crate::agent::protocol::Stream;
use crate::yaml::Pattern;

const HEAD_BYTES: usize = 2 << 10;
const TAIL_BYTES: usize = 6 << 10;
/// A longer line is read in pieces.
pub const MAX_LINE_BYTES: usize = 1 << 20;

pub type LineReader = Box<dyn FnMut(Stream, &[u8]) + Send>;

pub struct Capture {
    /// `None` once a write has failed.
    log: Option<File>,
    pub write_error: Option<io::Error>,
    head: Vec<u8>,
    tail: Vec<u8>,
    total: u64,
    /// Each stream's unfinished line.
    pending: [Vec<u8>; 2],
    /// Each pattern once, with the first line that matched it.
    patterns: Vec<(Pattern, Option<String>)>,
    pub readers: Vec<LineReader>,
    pub last_output: Instant,
    /// Output without one has no `@fabrun` line.
    pub has_at_sign: bool,
}

impl Capture {
    pub fn new(log: File, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        let mut distinct: Vec<(Pattern, Option<String>)> = Vec::new();
        for pattern in patterns {
            if distinct.iter().all(|(known, _)| known.0.as_str() != pattern.0.as_str()) {
                distinct.push((pattern, None));
            }
        }
        Self {
            log: Some(log),
            write_error: None,
            head: Vec::new(),
            tail: Vec::new(),
            total: 0,
            pending: Default::default(),
            patterns: distinct,
            readers: Vec::new(),
            last_output: Instant::now(),
            has_at_sign: false,
        }
    }

    pub fn add(&mut self, stream: Stream, bytes: &[u8]) {
        self.last_output = Instant::now();
        if let Some(log) = &mut self.log
            && let Err(error) = log.write_all(bytes)
        {
            self.log = None;
            self.write_error = Some(error);
        }
        self.has_at_sign = self.has_at_sign || bytes.contains(&b'@');
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(&rest[rest.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));

        if self.readers.is_empty() && self.patterns.iter().all(|(_, line)| line.is_some()) {
            return;
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let pending = &mut self.pending[stream as usize];
            pending.extend_from_slice(piece);
            if piece.ends_with(b"\n") || pending.len() >= MAX_LINE_BYTES {
                self.end_line(stream);
            }
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let pending = &mut self.pending[stream as usize];
        let line = pending.strip_suffix(b"\n").unwrap_or(pending);
        let plain = without_colour(line);
        for (pattern, matched) in &mut self.patterns {
            if matched.is_none() && is_shown(pattern, line, &plain) {
                *matched = Some(String::from_utf8_lossy(&plain[..plain.len().min(200)]).trim_end().to_owned());
            }
        }
        for reader in &mut self.readers {
            reader(stream, &plain);
        }
        pending.clear();
    }

    /// Reads the last lines, which may lack their newline.
    pub fn end(&mut self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !self.pending[stream as usize].is_empty() {
                self.end_line(stream);
            }
        }
    }

    /// The first line that matched one of the patterns given at the start.
    pub fn first_match(&self, wanted: &Pattern) -> Option<&str> {
        self.patterns.iter().find(|(pattern, _)| pattern.0.as_str() == wanted.0.as_str())?.1.as_deref()
    }

    /// Whether the pattern has appeared, even in a line that is not finished.
    pub fn has_shown(&self, pattern: &Pattern) -> bool {
        self.first_match(pattern).is_some()
            || self.pending.iter().any(|line| !line.is_empty() && is_shown(pattern, line, &without_colour(line)))
    }

    /// The head and tail of the output.
    pub fn excerpt(&self) -> String {
        let gap = match self.total - (self.head.len() + self.tail.len()) as u64 {
            0 => String::new(),
            omitted => format!("\n[{omitted} bytes left out]\n"),
        };
        String::from_utf8_lossy(&without_colour(&[&self.head, gap.as_bytes(), &self.tail].concat())).into_owned()
    }
}

fn without_colour(bytes: &[u8]) -> Cow<'_, [u8]> {
    if !bytes.contains(&0x1b) {
        return Cow::Borrowed(bytes);
    }
    Cow::Owned(console::strip_ansi_codes(&String::from_utf8_lossy(bytes)).as_bytes().to_vec())
}

/// A pattern may be written for the line as it is, or as it looks.
fn is_shown(pattern: &Pattern, line: &[u8], plain: &[u8]) -> bool {
    pattern.0.is_match(line) || (plain.len() != line.len() && pattern.0.is_match(plain))
}
