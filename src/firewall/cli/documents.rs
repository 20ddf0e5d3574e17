//! Turns a file into its YAML or JSON documents, within limits that bound the memory it can take.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde_json::Value;
use serde_saphyr::{Error, budget::BudgetBreach};

use crate::support::quote::quoted;

const MAX_FILE_BYTES: u64 = 32 << 20;
/// Keys, scalars, lists and maps. Size alone is no bound: parsed, a map of five bytes takes 700.
const MAX_VALUES: usize = 1_500_000;
const MAX_DEPTH: usize = 64;

/// `-` is standard input. The error completes a sentence that starts with the file's name.
pub fn read(path: &Path) -> Result<Vec<Value>, String> {
    let text = read_text(path).map_err(|error| error.to_string())?;
    let json = || serde_json::Deserializer::from_str(&text);
    // JSON values may follow each other with no separator, which YAML does not allow.
    if json().into_iter::<serde::de::IgnoredAny>().all(|document| document.is_ok()) {
        check_json(&text)?;
        if let Ok(documents) = json().into_iter().collect() {
            return Ok(documents);
        }
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_VALUES,
            max_depth: MAX_DEPTH,
            // The limit on values bounds these.
            max_documents: usize::MAX,
            max_events: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        // As kubectl reads them.
        legacy_octal_numbers: true,
        with_snippet: false,
        // If comments were kept, more than 32 lines of them in a row would be an error.
        emit_comments: false,
    };
    serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| describe(&error))
}

/// Holds well-formed JSON to the limits, and to unique keys, without building it.
fn check_json(text: &str) -> Result<(), String> {
    let (mut bytes, mut values, mut string) = (text.bytes(), 0, "");
    // The keys so far of each list or map that is open.
    let mut open = Vec::<HashSet<&str>>::new();
    // A value inside a document is counted by the mark before it.
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                let start = text.len() - bytes.len();
                while let Some(byte) = bytes.next().filter(|byte| *byte != b'"') {
                    if byte == b'\\' {
                        bytes.next();
                    }
                }
                string = &text[start..text.len() - bytes.len() - 1];
                values += usize::from(open.is_empty());
            }
            b'{' | b'[' => {
                values += 1;
                open.push(HashSet::new());
            }
            b'}' | b']' => drop(open.pop()),
            b':' if values <= MAX_VALUES && open.last_mut().is_some_and(|keys| !keys.insert(string)) => {
                let line = text[..text.len() - bytes.len()].lines().count();
                return Err(format!("has the key {} twice in one object, at line {line}", quoted(string)));
            }
            b',' | b':' => values += 1,
            _ => values += usize::from(open.is_empty()),
        }
        if open.len() > MAX_DEPTH {
            return Err(too_deep());
        }
    }
    if values > MAX_VALUES { Err(too_many()) } else { Ok(()) }
}

fn too_deep() -> String {
    format!("is nested deeper than the limit of {MAX_DEPTH} levels")
}

fn too_many() -> String {
    format!("has more than the limit of {MAX_VALUES} values; split it")
}

fn describe(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => describe(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => too_many(),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            format!("has YAML aliases that expand past the limit: {error}")
        }
        // The scanner looks ahead, and so meets its own limit on brackets first.
        _ if error.to_string().starts_with("recursion limit") => too_deep(),
        _ => format!("is not valid YAML or JSON: {error}"),
    }
}

/// Reads UTF-8, or the UTF-16 that PowerShell's `>` writes.
fn read_text(path: &Path) -> io::Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')),
    };
    let text = text.ok_or_else(|| io::Error::other("is not UTF-8 text; save it as UTF-8"))?;
    // Files that were joined with `cat` have a byte order mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}
