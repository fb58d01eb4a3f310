//! The `-J` output of nccl-tests. It holds the whole environment, so only named fields are ever read.

use serde_json::Value;

use super::nccl::{PLACEMENTS, check_together};
use super::row::{Flaw, Row, Rows};

/// As a tree it takes many times its size.
const MAX_BYTES: usize = 16 << 20;

pub fn parse(text: &str, ranks: usize) -> Result<Rows, Flaw> {
    if text.len() > MAX_BYTES {
        return Err(Flaw::LargeJson(MAX_BYTES >> 20));
    }
    // It writes infinity bare, which is not JSON.
    let file: Value = serde_json::from_str(&text.replace(":inf", ":null").replace(": inf", ":null"))
        .map_err(|error| Flaw::CutShort(format!("its JSON breaks off at line {}", error.line())))?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut rows = Rows::default();
    for result in list(&file["results"]) {
        let label = |name: &str| Some((name.to_owned(), result[name].as_str()?.trim().to_owned()));
        let size_bytes = result["size"].as_u64().ok_or_else(|| Flaw::CutShort("a result has no size".to_owned()))?;
        for (placement, measured) in
            PLACEMENTS.map(|placement| (placement, &result[placement])).into_iter().filter(|it| it.1.is_object())
        {
            if let Some(wrong) = measured["nwrong"].as_f64().filter(|&wrong| wrong > 0.0) {
                return Err(Flaw::WrongElements(format!("{wrong} at {size_bytes} bytes")));
            }
            rows.push(Row {
                labels: ["type", "redop", "root"].into_iter().filter_map(label).collect(),
                size_bytes,
                placement: Some(placement),
                time_us: measured["time"].as_f64().or(measured["cpu_time"].as_f64()).unwrap_or(f64::NAN),
                bandwidth_gbs: measured["bus_bw"].as_f64(),
            })?;
        }
    }
    let is_false = |value: &Value| *value == "false" || *value == false;
    let errors = list(&file["errors"]);
    if let Some(error) =
        errors.iter().filter_map(Value::as_str).find(|error| !error.is_empty()).filter(|_| rows.is_empty())
    {
        return Err(Flaw::Reported(format!("{error:.200}")));
    } else if is_false(&file["out_of_bounds"]["okay"]) || file["out_of_bounds"]["count"].as_f64() > Some(0.0) {
        return Err(Flaw::WrongElements("values are out of bounds".to_owned()));
    } else if ["average_bus_bandwidth", "average_bus_bandwidith"].iter().any(|key| is_false(&file[key]["okay"])) {
        return Err(Flaw::Reported("the average bus bandwidth is too low".to_owned()));
    } else if file["out_of_bounds"].is_null() && !rows.is_empty() {
        return Err(Flaw::CutShort("it lacks `out_of_bounds`".to_owned()));
    }
    check_together(&rows, list(&file["config"]["devices"]).len(), ranks).map(|()| rows)
}
