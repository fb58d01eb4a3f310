//! `fabrun diff` and `fabrun trend`.

use std::path::PathBuf;

use super::preview::print_lines;
use crate::analysis::gates::baseline::DEFAULT_TOLERANCE_PERCENT;
use crate::analysis::views::history::{Change, Comparer, Entry, StoredRun, totals};
use crate::analysis::views::text::{PAGE_ROWS, TERMINAL_ROWS};
use crate::input::InputError;
use crate::report::{files, html, inert};
use crate::stored::results;
use crate::yaml::Percent;

#[derive(Debug, clap::Args)]
pub struct Diff {
    /// The earlier run: a JSON report, a baseline, or the directory of a run
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The later run
    #[arg(value_name = "B")]
    after: PathBuf,
    #[command(flatten)]
    view: View,
}

#[derive(Debug, clap::Args)]
pub struct Trend {
    /// JSON reports, or the directories of runs. They are put in the order in which they started
    #[arg(required = true, value_name = "RESULTS")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    view: View,
}

#[derive(Debug, clap::Args)]
struct View {
    /// Write a self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// A smaller change of a metric does not count [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = |text: &str| Percent::try_from(text.to_owned()))]
    tolerance: Option<Percent>,
}

impl Diff {
    pub fn run(&self) -> Result<u8, InputError> {
        self.view.show("diff", &read(&[self.before.clone(), self.after.clone()])?, Comparer::diff)
    }
}

impl Trend {
    pub fn run(&self) -> Result<u8, InputError> {
        let mut runs = read(&self.runs)?;
        if runs.iter().all(|run| run.report.started.is_some()) {
            runs.sort_by_key(|run| run.report.started);
        }
        self.view.show("trend", &runs, Comparer::trend)
    }
}

fn read(paths: &[PathBuf]) -> Result<Vec<StoredRun>, InputError> {
    let mut runs = Vec::new();
    for path in paths {
        let mut report = results::read(path)?;
        // Hundreds of runs are held at once.
        for case in &mut report.cases {
            case.processes = Vec::new();
            case.earlier_attempts = Vec::new();
        }
        runs.push(StoredRun { name: path.display().to_string(), report });
    }
    Ok(runs)
}

impl View {
    fn show(
        &self,
        title: &str,
        runs: &[StoredRun],
        compare: fn(&Comparer, &[StoredRun]) -> Vec<Entry>,
    ) -> Result<u8, InputError> {
        let tolerance_percent = self.tolerance.map_or(DEFAULT_TOLERANCE_PERCENT, |it| it.0);
        if let Some(path) = &self.html {
            if runs.iter().any(|run| *path == *run.name) {
                return Err(InputError::at(path.display(), "the page would replace one of the results"));
            }
            let entries = compare(&Comparer { tolerance_percent, most_rows: PAGE_ROWS }, runs);
            files::write_text(path, &html::render_history(title, runs, &entries).map_err(InputError::new)?)?;
            if path.as_os_str() == "-" {
                return Ok(super::status::OK);
            }
        }
        let entries = compare(&Comparer { tolerance_percent, most_rows: TERMINAL_ROWS }, runs);
        let mut lines: Vec<String> = runs.iter().enumerate().map(|(position, run)| run.heading(position)).collect();
        for entry in entries.iter().filter(|entry| entry.change != Change::Same || !entry.table.is_empty()) {
            let heading =
                format!("\n{} {}: {}", entry.change.name().to_uppercase(), entry.id, entry.reasons.join("; "));
            lines.push(heading.trim_end_matches(": ").to_owned());
            lines.extend(entry.table.lines().map(|line| format!("  {line}")));
        }
        lines.push(format!("\n{}", totals(&entries)));
        Ok(print_lines(lines.iter().map(|line| inert(line))))
    }
}
