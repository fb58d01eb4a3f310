//! Reading the files that people write, and the error for anything wrong in them or in the flags.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

/// The largest suite, fixture, exclusion or hosts file.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// Bad flags or files. Nothing has run, and `fabrun` exits 2.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}{message}", place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default())]
pub struct InputError {
    place: Option<String>,
    message: String,
}

impl InputError {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { place: None, message: message.to_string() }
    }

    /// `place` is a file, a file and line, or a flag.
    pub(crate) fn at(place: impl Display, message: impl Display) -> Self {
        Self { place: Some(place.to_string()), message: message.to_string() }
    }
}

/// Reads a text file in UTF-8 or UTF-16, with any line ending.
pub fn read_text(path: &Path) -> Result<String, InputError> {
    read_text_up_to(path, MAX_FILE_BYTES)
}

pub fn read_text_up_to(path: &Path, limit: u64) -> Result<String, InputError> {
    decode(read_bytes(path, limit)?).map_err(|why| InputError::at(path.display(), why))
}

/// Like `read_text_up_to`, for what programs print: bytes that are no text do not matter.
pub fn read_log(path: &Path, limit: u64) -> Result<String, InputError> {
    let bytes = read_bytes(path, limit)?;
    Ok(decode(bytes.clone()).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned()))
}

fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, InputError> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, error))?;
    if bytes.len() as u64 > limit {
        return Err(InputError::at(path.display(), format!("the file is over the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

fn unreadable(path: &Path, error: std::io::Error) -> InputError {
    InputError::at(path.display(), format!("cannot read it: {error}"))
}

/// A copy of what a pipe holds, or of standard input for `-`. A plain file needs none.
pub fn spool(path: &Path) -> Result<Option<tempfile::NamedTempFile>, InputError> {
    const MAX_SPOOLED_BYTES: u64 = 4 << 30;
    let copy = || {
        let source = std::fs::File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
        let mut copy = tempfile::NamedTempFile::new()?;
        match std::io::copy(&mut source.take(MAX_SPOOLED_BYTES), &mut copy)? {
            MAX_SPOOLED_BYTES => Err(std::io::Error::other("it is over the limit of 4 GiB")),
            _ => Ok(copy),
        }
    };
    (!path.is_file()).then(copy).transpose().map_err(|error| unreadable(path, error))
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        String::from_utf16(&units).map_err(|_| "the file is not valid UTF-16".to_owned())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
            format!("line {line} is not valid UTF-8; save the file as UTF-8")
        })?,
    };
    let text = text.trim_start_matches('\u{feff}');
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() })
}

/// "unknown WHAT `word`", with the nearest valid word.
pub fn unknown<S: AsRef<str>>(what: &str, word: &str, valid: impl IntoIterator<Item = S>) -> String {
    let mut valid: Vec<String> = valid.into_iter().map(|name| name.as_ref().to_owned()).collect();
    valid.sort();
    valid.dedup();
    let likeness = |name: &String| strsim::jaro_winkler(&word.to_lowercase(), &name.to_lowercase());
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("unknown {what} `{word}`; did you mean `{nearest}`?"),
        Some(_) => format!("unknown {what} `{word}`; expected one of: {}", valid.join(", ")),
        None => format!("unknown {what} `{word}`; none is defined"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let little: Vec<u8> = "\u{feff}é: 1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = "\u{feff}é: 1\n".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [little, big, "\u{feff}é: 1\r".into()] {
            assert_eq!(decode(bytes).unwrap(), "é: 1\n");
        }
        assert!(decode(b"a\n\xe9".to_vec()).unwrap_err().contains("line 2"));
    }
}
