//! Results as they finish, one JSON object a line after a line for the run, so that a killed runner
//! loses none. The journal is removed once the reports are written.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::files::{cannot_write, open};
use crate::format::case::CaseResult;
use crate::format::run::RunReport;
use crate::input::InputError;
use crate::sys::is_at;

pub struct Journal {
    path: PathBuf,
    file: File,
    /// What a full disk has not taken yet.
    unwritten: Vec<u8>,
}

impl Journal {
    /// `finished` are the cases of a run that is resumed. Its journal is replaced only once this one has them.
    pub fn create(path: PathBuf, run: &RunReport, finished: &[CaseResult]) -> Result<Self, InputError> {
        let draft = path.with_extension("new");
        let mut journal = Self { file: open(&draft)?, path, unwritten: Vec::new() };
        let mut begin = || {
            journal.file.set_len(0)?;
            journal.append(run)?;
            for case in finished {
                journal.append(case)?;
            }
            std::fs::rename(&draft, &journal.path)
        };
        begin().map_err(|error| cannot_write(&draft, &error))?;
        Ok(journal)
    }

    /// Takes a `CaseResult` or a `JournalError`. Returns what the user must be told: that writing has begun to fail, or works again.
    pub fn add(&mut self, line: &impl Serialize) -> Option<String> {
        let was_behind = !self.unwritten.is_empty();
        let written = self.append(line);
        let path = self.path.display();
        match written {
            Err(error) if !was_behind => {
                Some(format!("warning: cannot write {path}: {error}; results are kept in memory"))
            }
            Ok(()) if was_behind => Some(format!("{path} has all results again")),
            _ => None,
        }
    }

    fn append(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.unwritten.extend(serde_json::to_vec(value)?);
        self.unwritten.push(b'\n');
        self.catch_up()
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            match self.file.write(&self.unwritten)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => {
                    self.unwritten.drain(..written);
                }
            }
        }
        Ok(())
    }

    /// False once someone has removed it.
    pub fn is_in_place(&self) -> bool {
        is_at(&self.path, &self.file)
    }

    pub fn remove(self) {
        // One that stays is ignored beside a whole report.
        if self.is_in_place() {
            let _ = std::fs::remove_file(self.path);
        }
    }
}
