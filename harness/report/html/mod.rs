//! One self-contained HTML file: the results as JSON, and a script that shows them.

use serde_json::{Value, json};

use super::inert;
use super::terminal::closing_notes;
use crate::model::result::RunReport;

/// In a run with more cases than this, those that did not fail keep only the end of their output.
const MANY_CASES: usize = 1000;
const SHORT_OUTPUT_BYTES: usize = 500;

pub fn render(run: &RunReport) -> serde_json::Result<String> {
    let mut cases = Vec::with_capacity(run.cases.len());
    for case in &run.cases {
        let mut shown = case.clone();
        for process in shown.processes.iter_mut().filter(|_| run.cases.len() > MANY_CASES && !case.is_bad()) {
            let cut = process.output.ceil_char_boundary(process.output.len().saturating_sub(SHORT_OUTPUT_BYTES));
            process.output.replace_range(..cut, if cut > 0 { "[…]" } else { "" });
        }
        let mut value = serde_json::to_value(&shown)?;
        value["is_bad"] = case.is_bad().into();
        value["commands"] = case.processes.iter().map(|process| process.command_line()).collect();
        value["measurements"] = crate::analysis::text::measurements(case).into();
        cases.push(value);
    }
    let started = run.started.map(|started| started.format("%Y-%m-%d %H:%M UTC").to_string());
    let mut data = json!({"headline": run.headline(), "started": started, "duration_s": run.duration_s, "notes": closing_notes(run)});
    data["cases"] = cases.into();
    make_inert(&mut data);
    // Without a `<`, no text can close the element that holds the data.
    let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
    let (page, style, scripts) =
        (include_str!("page.html"), include_str!("style.css"), [include_str!("charts.js"), include_str!("report.js")]);
    Ok(page.replace("/* style */", style).replace("/* script */", &scripts.concat()).replace("/* data */", &data))
}

fn make_inert(value: &mut Value) {
    match value {
        Value::String(text) => *text = inert(text),
        Value::Array(items) => items.iter_mut().for_each(make_inert),
        Value::Object(fields) => fields.values_mut().for_each(make_inert),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
