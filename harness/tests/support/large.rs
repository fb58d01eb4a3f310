//! Inputs within the limit on a file's size that could take far more memory or time than they seem to.

use super::Sandbox;

/// Each name, with what its refusal says.
pub const INPUTS: [(&str, &str); 13] = [
    ("many lists of hosts", "limit of 16384 hosts"),
    ("a long name for many hosts", "limit of 1024 bytes"),
    ("a large variable for many hosts", "limit of 128 MiB"),
    ("[1] | batch(9999999999, 0)", "steps"),
    ("[1] | slice(9999999999)", "steps"),
    ("'a' | indent(9999999999, true)", "steps"),
    ("'a' | indent(width=9999999999, first=true)", "steps"),
    ("'%9999999999s' | format(1)", "steps"),
    ("('a' * 99999) | replace('a', 'b' * 99999)", "steps"),
    ("range(99999) | join('b' * 99999)", "steps"),
    ("range(99999) | select('in', range(99999)) | list | length", "steps"),
    ("many large regexes", "limit of 256 MiB"),
    ("a flat list of 16 MB", "commas"),
];

/// Writes the input's files, and returns the arguments that read them.
pub fn prepare(sandbox: &Sandbox, name: &str) -> &'static str {
    let mut hosts = "a".to_owned();
    let mut keys = "command: x".to_owned();
    match name {
        "many lists of hosts" => hosts = (0..2000).map(|line| format!("n{line}.[0-127].[1-128]\n")).collect(),
        "a long name for many hosts" => hosts = format!("n[1-16000]{}", "x".repeat(1 << 20)),
        "a large variable for many hosts" => {
            hosts = format!("defaults: {{env: {{A: {}}}}}\nhosts: ['n[1-16000]']", "x".repeat(1 << 20));
        }
        "many large regexes" => {
            let regexes: Vec<String> = (0..400).map(|number| format!(r"'\w{{100}}x{number}'")).collect();
            keys += &format!(", forbid_output: [{}]", regexes.join(", "));
        }
        "a flat list of 16 MB" => keys += &format!(", marks: [{}]", "1,".repeat(8_000_000)),
        expression => keys = format!(r#"command: [x, "{{{{ {expression} }}}}"]"#),
    }
    sandbox.write("hosts.txt", hosts);
    sandbox.write("suites/s.yaml", format!("tests: {{name: t, {keys}}}"));
    "plan --all --hosts hosts.txt"
}
