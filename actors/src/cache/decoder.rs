//! Reads a list or a watch in whichever encoding the server chose, and gives out JSON.

use http::{HeaderMap, header::CONTENT_TYPE};

use super::framing::{Items, Lines, append};
use crate::core::{
    Result,
    protobuf::{self, MAGIC, Message, PROTOBUF, TypeMeta, Unreadable, wire::varint},
};

const KEPT_BYTES: usize = 8 << 10;

fn is_protobuf(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(PROTOBUF.as_bytes()))
}

/// The bytes that have arrived and are not yet a whole piece, and room for a piece's JSON.
#[derive(Default)]
pub(super) struct Buffers {
    unread: Vec<u8>,
    json: Vec<u8>,
}

impl Buffers {
    /// `take` gives the length of the piece that it has read from the front, or `None` if it needs more.
    fn feed(
        &mut self,
        chunk: &[u8],
        mut take: impl FnMut(&[u8], &mut Vec<u8>) -> Result<Option<usize>>,
    ) -> Result<()> {
        // Most chunks of a watch are whole events, and are not copied.
        let is_alone = self.unread.is_empty();
        if !is_alone {
            append(&mut self.unread, chunk)?;
        }
        let (bytes, mut read) = (if is_alone { chunk } else { &self.unread }, 0);
        while let Some(length) = take(&bytes[read..], &mut self.json)? {
            read += length;
            self.json.clear();
        }
        if is_alone {
            append(&mut self.unread, &chunk[read..])?;
        } else {
            self.unread.drain(..read);
        }
        // A watch lasts, and one large object must not cost it that room for good.
        if self.unread.is_empty() {
            self.unread = Vec::new();
            self.json.shrink_to(KEPT_BYTES);
        }
        Ok(())
    }
}

pub(super) enum Events {
    Json(Lines),
    /// Each event follows its length, in four bytes.
    Protobuf(Buffers),
}

impl Events {
    pub(super) fn new(headers: &HeaderMap) -> Self {
        if is_protobuf(headers) { Self::Protobuf(Buffers::default()) } else { Self::Json(Lines::default()) }
    }

    pub(super) fn feed(&mut self, chunk: &[u8], mut emit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        match self {
            Self::Json(lines) => lines.feed(chunk, emit),
            Self::Protobuf(buffers) => buffers.feed(chunk, |unread, json| {
                let frame = unread.split_first_chunk();
                let event = frame.and_then(|(length, rest)| rest.get(..u32::from_be_bytes(*length) as usize));
                let Some(event) = event else { return Ok(None) };
                protobuf::write_event(event, json)?;
                emit(json).map(|()| Some(size_of::<u32>() + event.len()))
            }),
        }
    }
}

pub(super) enum Page {
    Json(Items),
    Protobuf(Buffers, List),
}

impl Page {
    pub(super) fn new(headers: &HeaderMap) -> Self {
        if is_protobuf(headers) {
            Self::Protobuf(Buffers::default(), List::default())
        } else {
            Self::Json(Items::default())
        }
    }

    pub(super) fn feed(&mut self, chunk: &[u8], mut emit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        match self {
            Self::Json(items) => items.feed(chunk, emit),
            Self::Protobuf(buffers, list) => {
                buffers.feed(chunk, |unread, json| list.take(unread, json, &mut emit))
            }
        }
    }

    /// What came before the items, once that has arrived.
    pub(super) fn preamble(&self) -> Option<&[u8]> {
        match self {
            Self::Json(items) => items.preamble(),
            Self::Protobuf(_, list) => list.envelope.as_deref(),
        }
    }

    /// The page without its items. It parses only if the page was complete.
    pub(super) fn envelope(&self) -> &[u8] {
        match self {
            Self::Json(items) => items.envelope(),
            Self::Protobuf(_, List { left: Some(0), envelope: Some(envelope), .. }) => envelope,
            Self::Protobuf(..) => b"",
        }
    }
}

/// How far a protobuf list has been read. Its envelope has the type and then the list, which has its metadata and then
/// the items.
#[derive(Default)]
pub(super) struct List {
    item: Option<&'static Message>,
    /// How much of the list is still to come, once it has begun.
    left: Option<usize>,
    envelope: Option<Vec<u8>>,
}

impl List {
    fn take(
        &mut self,
        unread: &[u8],
        json: &mut Vec<u8>,
        emit: &mut impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<usize>> {
        const FIRST: u64 = 1 << 3 | 2;
        const SECOND: u64 = 2 << 3 | 2;
        let magic = if self.item.is_none() { MAGIC } else { b"" };
        let Some((start, mut rest)) = unread.split_at_checked(magic.len()) else { return Ok(None) };
        let Some((tag, length)) = varint(&mut rest).zip(varint(&mut rest)) else { return Ok(None) };
        let (head, length) = (unread.len() - rest.len(), usize::try_from(length)?);
        if (tag, self.left) == (SECOND, None) && self.item.is_some() {
            self.left = Some(length);
            return Ok(Some(head));
        }
        let Some(field) = rest.get(..length) else { return Ok(None) };
        match (self.item, self.left, tag) {
            (None, _, FIRST) if start == magic => self.item = Some(TypeMeta::read(field)?.item()?),
            (_, Some(0), _) => return Ok(Some(head + length)),
            (_, Some(_), FIRST) => {
                let mut envelope = br#"{"metadata":"#.to_vec();
                Message::of("meta.k8s.io/v1", "ListMeta").ok_or(Unreadable)?.write(field, &mut envelope)?;
                envelope.push(b'}');
                self.envelope = Some(envelope);
            }
            (Some(item), Some(_), SECOND) => {
                item.write(field, json)?;
                emit(json)?;
            }
            _ => return Err(Unreadable.into()),
        }
        if let Some(left) = &mut self.left {
            *left = left.checked_sub(head + length).ok_or(Unreadable)?;
        }
        Ok(Some(head + length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::protobuf::wire::{encode, envelope, frame};

    fn headers() -> HeaderMap {
        HeaderMap::from_iter([(CONTENT_TYPE, PROTOBUF.parse().unwrap())])
    }

    fn secret(name: &str) -> Vec<u8> {
        encode(&[(1, &encode(&[(1, name.as_bytes())]))])
    }

    fn read(list: &[u8], chunk_size: usize) -> (Vec<String>, String) {
        let (mut page, mut items) = (Page::new(&headers()), Vec::new());
        for chunk in list.chunks(chunk_size) {
            page.feed(chunk, |item| Ok(String::from_utf8(item.into()).map(|item| items.push(item))?))
                .unwrap();
        }
        (items, String::from_utf8(page.envelope().into()).unwrap())
    }

    #[test]
    fn a_list_reads_the_same_however_it_is_chunked_and_never_looks_complete_when_cut_short() {
        let long = "b".repeat(200);
        let list = envelope(
            "v1",
            "SecretList",
            &encode(&[(1, &encode(&[(2, b"7")])), (2, &secret("a")), (2, &secret(&long))]),
        );
        let items = ["a", &long].map(|name| format!(r#"{{"metadata":{{"name":"{name}"}}}}"#));
        for size in 1..=list.len() {
            assert_eq!(read(&list, size), (items.to_vec(), r#"{"metadata":{"resourceVersion":"7"}}"#.into()));
            // The last four bytes are two empty fields of the envelope.
            assert_eq!(read(&list[..size], 9).1.is_empty(), size < list.len() - 4);
        }
    }

    #[test]
    fn events_read_the_same_however_they_are_chunked() {
        let stream = frame("ADDED", &envelope("v1", "Secret", &secret("a"))).repeat(2);
        let event =
            r#"{"type":"ADDED","object":{"kind":"Secret","apiVersion":"v1","metadata":{"name":"a"}}}"#;
        for size in 1..=stream.len() {
            let (mut events, mut found) = (Events::new(&headers()), Vec::new());
            for chunk in stream.chunks(size) {
                events
                    .feed(chunk, |line| Ok(String::from_utf8(line.into()).map(|line| found.push(line))?))
                    .unwrap();
            }
            assert_eq!(found, [event; 2]);
        }
    }
}
