//! Finds things in JSON text without parsing it.
//!
//! Caches hold bytes and decode them only for a run, so ingest needs no more than the edges of a few values.
//! Nothing here validates: malformed text gives a wrong or missing slice, which then fails to decode.

use std::{borrow::Cow, ops::Range};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::Result;

/// One member of an object, as ranges of the object's text.
pub(crate) struct Member<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) value: Range<usize>,
    /// From the name's opening quote to the end of the value.
    pub(crate) whole: Range<usize>,
}

pub(crate) fn members(object: &[u8]) -> impl Iterator<Item = Member<'_>> {
    let mut at = skip_space(object, 0);
    let mut opener = b'{';
    std::iter::from_fn(move || {
        let start = after(object, at, opener)?;
        let (name, value_start) = name_at(object, start)?;
        let value_end = value_end(object, value_start)?;
        (at, opener) = (skip_space(object, value_end), b',');
        Some(Member { name, value: value_start..value_end, whole: start..value_end })
    })
}

/// Where a member's value starts. Unlike [`find`], this does not read the value.
pub(crate) fn start_of(object: &[u8], wanted: &str) -> Option<usize> {
    let mut at = after(object, skip_space(object, 0), b'{')?;
    loop {
        let (name, value_start) = name_at(object, at)?;
        if name == wanted.as_bytes() {
            return Some(value_start);
        }
        at = after(object, skip_space(object, value_end(object, value_start)?), b',')?;
    }
}

/// The name of the member at `at`, and where its value starts.
#[inline]
fn name_at(object: &[u8], at: usize) -> Option<(&[u8], usize)> {
    let end = string_end(object, after(object, at, b'"').and(Some(at + 1))?)?;
    Some((&object[at + 1..end - 1], after(object, skip_space(object, end), b':')?))
}

/// The text of the value that `path` leads to.
pub(crate) fn find<'a, 'p>(json: &'a [u8], path: impl IntoIterator<Item = &'p str>) -> Option<&'a [u8]> {
    path.into_iter().try_fold(json, |object, name| {
        let start = start_of(object, name)?;
        Some(&object[start..value_end(object, start)?])
    })
}

/// The value that `path` leads to, or the default if it is missing or of another type.
pub(crate) fn read<'p, T: DeserializeOwned + Default>(
    json: &[u8],
    path: impl IntoIterator<Item = &'p str>,
) -> T {
    find(json, path).and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default()
}

pub(crate) fn string(value: &[u8]) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if inner.contains(&b'\\') {
        serde_json::from_slice(value).ok().map(Cow::Owned)
    } else {
        str::from_utf8(inner).ok().map(Cow::Borrowed)
    }
}

/// Decodes `json`. The error names the field but never quotes a value, which may be a secret.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|_| {
        // Tracking the path is slow, so it is done only on this second pass.
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json)) {
            Err(error) => format!("{}: {}", error.path(), without_values(&error.inner().to_string())),
            Ok(_) => "trailing characters".to_owned(),
        }
    })
}

fn without_values(message: &str) -> &str {
    let message = message.rsplit_once(" at line ").map_or(message, |(message, _)| message);
    match message.rfind(", expected ") {
        Some(at) => &message[at + 2..],
        None if message.starts_with("missing field") => message,
        None => "not a valid value",
    }
}

/// Removes the nulls that serde writes for `None`, which in a patch would mean "delete".
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn skip_space(text: &[u8], from: usize) -> usize {
    from + text[from..].iter().take_while(|byte| byte.is_ascii_whitespace()).count()
}

/// Where the next token starts, if `expected` is at `at`.
fn after(text: &[u8], at: usize, expected: u8) -> Option<usize> {
    (text.get(at) == Some(&expected)).then(|| skip_space(text, at + 1))
}

/// Just past the closing quote of the string whose contents start at `at`.
#[inline]
pub(crate) fn string_end(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += quote_or_backslash(text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Most strings are too short for `memchr` to pay, so this looks at eight bytes at a time in one register.
#[inline]
fn quote_or_backslash(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Sets the top bit of the first byte that is zero, and of none before it.
    let zeros = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let (words, rest) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = zeros(word ^ (ONES * u64::from(b'"'))) | zeros(word ^ (ONES * u64::from(b'\\')));
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|at| words.len() * 8 + at)
}

fn value_end(text: &[u8], at: usize) -> Option<usize> {
    match *text.get(at)? {
        b'"' => string_end(text, at + 1),
        b'{' | b'[' => container_end(text, at + 1),
        _ => text[at..].iter().position(|byte| b",} \t\r\n".contains(byte)).map(|end| at + end),
    }
}

/// Just past the end of the object or array that `at` is in. `at` must be outside any string.
pub(crate) fn container_end(text: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 1_usize;
    while depth > 0 {
        let byte = *text.get(at)?;
        at += 1;
        match byte {
            b'"' => at = string_end(text, at)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use serde_json::Map;

    use super::*;

    pub(crate) fn any_object() -> impl Strategy<Value = Map<String, Value>> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i32>().prop_map(Value::from),
            r#"[a"\\{}\[\],: é\n]{0,8}"#.prop_map(Value::from)
        ];
        let object = |value| prop::collection::btree_map("[a-c ]{1,2}", value, 0..4).prop_map(Map::from_iter);
        object(
            leaf.prop_recursive(3, 24, 4, move |inner| {
                prop_oneof![
                    prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                    object(inner).prop_map(Value::from)
                ]
            })
            .boxed(),
        )
    }

    proptest! {
        #[test]
        fn members_agree_with_a_real_parser(object in any_object(), pretty: bool) {
            let text = if pretty { serde_json::to_vec_pretty(&object) } else { serde_json::to_vec(&object) }.unwrap();
            let found: Map<String, Value> = members(&text)
                .map(|m| (String::from_utf8(m.name.into()).unwrap(), serde_json::from_slice(&text[m.value]).unwrap()))
                .collect();
            prop_assert_eq!(found, object);
            for member in members(&text) {
                prop_assert_eq!(start_of(&text, str::from_utf8(member.name).unwrap()), Some(member.value.start));
                prop_assert_eq!(container_end(&text, member.value.end), Some(text.len()));
            }
        }

        #[test]
        fn members_of_noise_stay_inside_it(noise in r#"\{["\\{}\[\],: a1]{0,24}"#) {
            for member in members(noise.as_bytes()) {
                prop_assert!(noise.get(member.whole).is_some() && noise.get(member.value).is_some());
            }
        }
    }

    #[test]
    fn a_decoding_error_names_the_field_and_hides_the_value() {
        let error = decode::<std::collections::BTreeMap<String, u8>>(br#"{"pin":"hunter2, expected x"}"#);
        assert_eq!(error.unwrap_err(), "pin: expected u8");
    }
}
