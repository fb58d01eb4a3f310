//! Report files. They are opened before anything runs, so that a bad path costs no test time and a
//! killed run leaves no stale green report.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{html, junit, markdown};
use crate::format::case::CaseResult;
use crate::format::run::RunReport;
use crate::input::InputError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Junit { with_output: bool },
    Html,
    Markdown,
}

pub struct ReportFiles(Vec<(Format, PathBuf, File)>);

/// Opens a file and its directories, keeping what it holds. `-` is standard output.
pub fn open(path: &Path) -> Result<File, InputError> {
    let path = if path == Path::new("-") { Path::new("/dev/stdout") } else { path };
    let parents = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    let file = parents.and_then(|()| File::options().append(true).create(true).open(path));
    file.map_err(|error| InputError::at(path.display(), format!("cannot write it: {error}")))
}

/// Replaces a file's contents.
pub fn write_text(path: &Path, text: &str) -> Result<(), InputError> {
    let mut file = open(path)?;
    empty(path, &file);
    file.write_all(text.as_bytes()).map_err(|error| InputError::at(path.display(), format!("cannot write it: {error}")))
}

/// Standard output may be a file that a shell appends to.
fn empty(path: &Path, file: &File) {
    if path != Path::new("-") && !path.starts_with("/dev") {
        // This fails for a pipe, which holds nothing to remove.
        let _ = file.set_len(0);
    }
}

impl ReportFiles {
    /// No earlier report is emptied unless all of them can be written.
    pub fn create(wanted: Vec<(Format, PathBuf)>) -> Result<Self, InputError> {
        let mut files: Vec<(Format, PathBuf, File)> = Vec::new();
        for (format, path) in wanted {
            let file = open(&path)?;
            match files.iter().find(|(_, other, _)| {
                other.canonicalize().is_ok_and(|other| path.canonicalize().is_ok_and(|own| own == other))
            }) {
                Some((other, ..)) if *other == format => {}
                Some(_) => return Err(InputError::at(path.display(), "two reports cannot share one file")),
                None => files.push((format, path, file)),
            }
        }
        files.iter().for_each(|(_, path, file)| empty(path, file));
        Ok(Self(files))
    }

    /// Writes every report that it can, and describes the failures.
    pub fn write(self, report: &RunReport) -> Vec<String> {
        let failed = |(format, path, file): (Format, PathBuf, File)| {
            let error = write_one(format, BufWriter::new(file), report).err()?;
            Some(format!("cannot write {}: {error}", path.display()))
        };
        self.0.into_iter().filter_map(failed).collect()
    }
}

fn write_one(format: Format, mut file: BufWriter<File>, report: &RunReport) -> io::Result<()> {
    match format {
        Format::Json => {
            serde_json::to_writer_pretty(&mut file, report)?;
            writeln!(file)?;
        }
        Format::Html => file.write_all(html::render(report)?.as_bytes())?,
        Format::Markdown => file.write_all(markdown::render(report).as_bytes())?,
        Format::Junit { with_output } => file.write_all(junit::render(report, with_output)?.as_bytes())?,
    }
    file.flush()
}

/// Results as they finish, one JSON object a line after a line for the run, so that a killed
/// runner loses none. It is removed once the reports are written.
pub struct Journal {
    path: PathBuf,
    file: io::Result<File>,
}

impl Journal {
    pub fn create(path: PathBuf, run: &RunReport) -> Result<Self, InputError> {
        let file = open(&path)?;
        let mut journal = Self { path, file: file.set_len(0).map(|()| file) };
        journal.append(run);
        Ok(journal)
    }

    pub fn add(&mut self, case: &CaseResult) {
        self.append(case);
    }

    fn append(&mut self, value: &impl serde::Serialize) {
        let line = serde_json::to_string(value).map_err(io::Error::other);
        if let Ok(file) = &mut self.file
            && let Err(error) = line.and_then(|line| file.write_all(format!("{line}\n").as_bytes()))
        {
            self.file = Err(error);
        }
    }

    pub fn remove(self) {
        let _ = std::fs::remove_file(self.path);
    }
}
