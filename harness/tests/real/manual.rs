//! The manual's examples, links and coverage.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{REPOSITORY, Ran, Sandbox};

crate::trials! {
    ["fi_info"] => the_examples_run;
    [] => every_flag_and_key_is_documented, links_lead_somewhere;
}

pub fn files(directory: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    let all = entries.flat_map(|path| if path.is_dir() { files(&path, ending) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|own| own == ending)).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let all =
        files(&Path::new(REPOSITORY).join("docs"), "md").into_iter().chain([Path::new(REPOSITORY).join("README.md")]);
    all.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Each page has a sandbox. `yaml` blocks are its files, `console` blocks are run and must print
/// their lines with any times, and `sh` blocks, which need a cluster, are only planned, with the built-in suites.
fn the_examples_run() {
    let block = Regex::new(r"(?s)```(\w+)\n(.*?)```").unwrap();
    let report_flag = Regex::new(r" --(html|junit-xml|markdown|out|save-baseline) \S+").unwrap();
    for (path, text) in pages() {
        let sandbox = Sandbox::new();
        sandbox.program("fabrun", r#"exec "$EXE" "$@""#);
        let shell = |command: &str| Ran::of(sandbox.tool("sh").args(["-c", command]).output().unwrap(), ().into());
        for (_, [language, body]) in block.captures_iter(&text).map(|found| found.extract()) {
            match language {
                "yaml" => sandbox.write(&body.lines().next().unwrap()[2..], body),
                "sh" => {
                    for command in body.lines().filter(|line| line.starts_with("fabrun run")) {
                        let planned =
                            command.replace("fabrun run ", "fabrun plan ").replacen(" -t ", " --dry-run -t ", 1);
                        let planned = report_flag.replace_all(&planned, "");
                        shell(&format!("mkdir -p elsewhere && cd elsewhere && {planned}")).exits(0);
                    }
                }
                "console" => {
                    for step in format!("\n{body}").split("\n$ ").skip(1) {
                        let command = step.lines().next().unwrap();
                        let ran =
                            shell(command).exits(command.split_once("# exits ").map_or(0, |it| it.1.parse().unwrap()));
                        let printed = without_times(&ran.stdout);
                        for line in step.lines().skip(1).filter(|&line| line != "…") {
                            assert!(
                                printed.contains(&without_times(line)),
                                "{}: no `{line}` in:\n{}",
                                path.display(),
                                ran.stdout
                            );
                        }
                    }
                }
                _ => {}
            }
        }
        let has_files = sandbox.path("suites").exists();
        assert!(!has_files || sandbox.fabrun("list --all").code == 0);
    }
}

/// A table's columns are as wide as its figures, so spaces are not counted either.
fn without_times(text: &str) -> String {
    let text = Regex::new(r"\d+\.\d+s\b").unwrap().replace_all(text, "TIME");
    // The leading space keeps "5 passed" from matching "15 passed".
    format!(" {}", text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn every_flag_and_key_is_documented() {
    let (sandbox, manual) = (Sandbox::new(), pages().into_iter().map(|(_, text)| text).collect::<String>());
    let help = ["run", "accept", "debug", "merge", "analyze"].map(|command| sandbox.fabrun(&format!("{command} --help")).stdout).concat();
    let flag = Regex::new(r"(?m)^ +(?:-\w, )?(--[a-z-]+)").unwrap();
    let mut names: Vec<String> =
        flag.captures_iter(&help).map(|found| found[1].to_owned()).filter(|it| it != "--help").collect();
    let schema: serde_json::Value = serde_json::from_str(&sandbox.fabrun("schema").stdout).unwrap();
    names.extend(schema["$defs"]["Test"]["properties"].as_object().unwrap().keys().map(|key| format!("`{key}")));
    assert!(names.len() > 100);
    names.retain(|name| !manual.contains(name));
    assert_eq!(names, [""; 0]);
}

fn links_lead_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    for (path, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let headings = std::fs::read_to_string(&target).unwrap_or_default().to_lowercase().replace(' ', "-");
            let has_heading =
                found.get(2).is_none_or(|heading| headings.contains(&format!("#-{}\n", heading.as_str())));
            assert!(target.exists() && has_heading, "{}: {}", path.display(), &found[0]);
        }
    }
}
