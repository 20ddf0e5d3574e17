//! What the readers of lists and watches must do with any bytes at all, for the fuzzer. Not a stable API.
//!
//! serde_json is the judge. Each function panics if a reader disagrees with it.

use serde_json::Value;

use super::{
    decoder::{Events, Page},
    framing::{Items, Lines},
    projection::Projection,
};
use crate::core::{
    Key, Result, Version, json,
    protobuf::{PROTOBUF, wire},
};

/// Reads `stream` as a watch and as a list, whole and in chunks of `chunk_size`.
pub fn check(stream: &[u8], chunk_size: usize) {
    let mut finished: Vec<_> = stream.split(|byte| *byte == b'\n').collect();
    finished.pop();
    let (mut lines, mut found) = (Lines::default(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        lines.feed(chunk, keep(&mut found)).expect("a short stream");
    }
    assert_eq!(found, finished);
    let events = found.iter().filter_map(|line| Some(&line[json::start_of(line, "object")?..]));

    let (items, envelope) = list(stream, chunk_size);
    assert_eq!((items.clone(), envelope), list(stream, stream.len().max(1)), "the chunks made a difference");
    events.chain(items.iter().map(Vec::as_slice)).chain([stream]).for_each(check_object);
    if let Ok(page) = serde_json::from_slice(stream) {
        check_list(page, chunk_size);
    }
}

/// Reads `stream` as a protobuf watch and as a protobuf list, whole and in chunks of `chunk_size`.
pub fn check_protobuf(stream: &[u8], chunk_size: usize) {
    let headers =
        http::HeaderMap::from_iter([(http::header::CONTENT_TYPE, http::HeaderValue::from_static(PROTOBUF))]);
    let read = |chunk_size| {
        let (mut events, mut page, mut found) = (Events::new(&headers), Page::new(&headers), Vec::new());
        let watched = stream.chunks(chunk_size).try_for_each(|chunk| events.feed(chunk, keep(&mut found)));
        let listed = stream.chunks(chunk_size).try_for_each(|chunk| page.feed(chunk, keep(&mut found)));
        (watched.is_ok(), listed.is_ok().then(|| page.envelope().to_vec()), found)
    };
    let whole = read(stream.len().max(1));
    assert_eq!(read(chunk_size), whole, "the chunks made a difference");
    // The server's own JSON for managed fields is passed on as it is.
    let is_all_ours = |piece: &&Vec<u8>| memchr::memmem::find(piece, br#""fieldsV1":"#).is_none();
    for piece in whole.2.iter().filter(is_all_ours) {
        parse(piece);
        check_object(piece);
    }
}

/// A watch and a list for [`check_protobuf`] to start from.
pub fn protobuf_samples() -> [Vec<u8>; 2] {
    let (label, time) = (wire::encode(&[(1, b"a"), (2, b"<\xff\"")]), b"\x08\x80\x80\x80\x80\x06");
    let metadata =
        wire::encode(&[(1, b"name"), (6, b"7"), (8, time), (11, &label), (14, b"one"), (14, b"two")]);
    let limits = wire::encode(&[(1, &wire::encode(&[(1, b"cpu"), (2, &wire::encode(&[(1, b"1m")]))]))]);
    let probe = wire::encode(&[(1, &wire::encode(&[(3, &wire::encode(&[(1, b"\x08\x00\x10\x50")]))]))]);
    let container = wire::encode(&[(1, b"main"), (8, &limits), (10, &probe)]);
    let pod = wire::encode(&[(1, &metadata), (2, &wire::encode(&[(2, &container)]))]);
    let list = wire::encode(&[(1, &wire::encode(&[(2, b"8")])), (2, &pod), (2, &pod)]);
    [
        wire::frame("ADDED", &wire::envelope("v1", "Pod", &pod)).repeat(2),
        wire::envelope("v1", "PodList", &list),
    ]
}

fn keep(pieces: &mut Vec<Vec<u8>>) -> impl FnMut(&[u8]) -> Result<()> {
    |piece| {
        pieces.push(piece.to_vec());
        Ok(())
    }
}

fn list(stream: &[u8], chunk_size: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
    let (mut items, mut found) = (Items::default(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        items.feed(chunk, keep(&mut found)).expect("a short stream");
    }
    (found, items.envelope().to_vec())
}

fn parse(text: &[u8]) -> Value {
    serde_json::from_slice(text).expect("a piece of JSON is JSON")
}

/// As an API server would send it, with each name once, and what that text reads as: a float may come back rounded.
fn resend(value: &Value) -> (Vec<u8>, Value) {
    let text = value.to_string().into_bytes();
    let value = serde_json::from_slice(&text).unwrap_or_default();
    (text, value)
}

fn check_list(page: Value, chunk_size: usize) {
    let (text, mut page) = resend(&page);
    let Some(members) = page.as_object_mut() else { return };
    let lists = members.values_mut().filter_map(Value::as_array_mut);
    let wanted: Vec<_> =
        lists.flat_map(std::mem::take).filter(|it| it.is_object() || it.is_array()).collect();
    let (items, envelope) = list(&text, chunk_size);
    assert_eq!(items.iter().map(|item| parse(item)).collect::<Vec<_>>(), wanted);
    assert_eq!(parse(&envelope), page);
    let cut_short = list(&text[..text.len().saturating_sub(chunk_size)], chunk_size).1;
    assert!(serde_json::from_slice::<Value>(&cut_short).is_err(), "half a list looks complete");
}

fn check_object(raw: &[u8]) {
    let mut projection = Projection::whole();
    projection.index_owners = true;
    projection.appliers = vec!["ours".into()];
    let as_it_came = projection.entry(raw);
    let Ok(object) = serde_json::from_slice(raw) else { return };
    if let Ok(entry) = as_it_came {
        parse(&entry.json);
    }

    let (text, mut object) = resend(&object);
    if let Some(members) = object.as_object() {
        let found = json::members(&text).map(|member| parse(&text[member.value]));
        assert!(found.eq(members.values().cloned()), "the members differ");
    }
    let field = |name| object["metadata"][name].as_str();
    let (Some(name), Some(version)) = (field("name"), field("resourceVersion")) else {
        return assert!(projection.entry(&text).is_err(), "an object without an identity was taken");
    };
    let entry = projection.entry(&text).expect("an object with an identity");
    assert_eq!(entry.key, Key::within(field("namespace").filter(|it| !it.is_empty()), name));
    assert_eq!((&*entry.uid, &entry.version), (field("uid").unwrap_or_default(), &Version::parse(version)));
    assert_eq!(entry.version.to_string(), version);
    assert_eq!(entry.deleting, !object["metadata"]["deletionTimestamp"].is_null());
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|name, _| name != "resourceVersion" && name != "managedFields");
    }
    assert_eq!(parse(&entry.json), object);
}
