//! JSON among other output.

use serde_json::Value;

use super::rows::Flaw;

/// As a tree it takes many times its size.
const MAX_BYTES: usize = 16 << 20;

pub fn check_size(text: &str) -> Result<(), Flaw> {
    if text.len() > MAX_BYTES { Err(Flaw::LargeJson(MAX_BYTES >> 20)) } else { Ok(()) }
}

/// Each whole object or list that begins a line.
pub fn documents(text: &str) -> Result<Vec<Value>, Flaw> {
    check_size(text)?;
    let mut found = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        if rest.starts_with(['{', '['])
            && let Some(Ok(document)) = values.next()
        {
            found.push(document);
            rest = &rest[values.byte_offset()..];
        } else {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        }
        rest = rest.trim_start();
    }
    Ok(found)
}

/// A list's items. Anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What stands at a path such as `end.streams[0].rtt`. A `*` stands for each item of a list.
pub fn at_path<'a>(document: &'a Value, path: &str) -> Vec<&'a Value> {
    let mut found = vec![document];
    for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty() && *step != "$") {
        let below = |value: &&'a Value| match (value, step.parse::<usize>()) {
            (Value::Array(all), _) if step == "*" => all.iter().collect(),
            (Value::Array(all), Ok(position)) => Vec::from_iter(all.get(position)),
            _ => Vec::from_iter(value.get(step)),
        };
        found = found.iter().flat_map(below).collect();
    }
    found
}
