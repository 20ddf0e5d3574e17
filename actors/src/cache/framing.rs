//! Cuts list and watch responses into objects as their chunks arrive, so that no response is ever held whole.

use crate::{
    client::MAX_OBJECT_BYTES,
    core::{Error, Result, json},
};

#[derive(Debug, thiserror::Error)]
#[error("the API server's answer is malformed or cut short")]
pub(super) struct Malformed;

pub(super) fn append(buffer: &mut Vec<u8>, more: &[u8]) -> Result<()> {
    if buffer.len() + more.len() > MAX_OBJECT_BYTES {
        return Err(Error::msg(format!("the API server sent an object over {} MiB", MAX_OBJECT_BYTES >> 20)));
    }
    buffer.extend_from_slice(more);
    Ok(())
}

/// Emits `tail`, joined to whatever earlier chunks left in `head`. Most pieces lie within one chunk and are
/// not copied.
fn complete(head: &mut Vec<u8>, tail: &[u8], emit: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    if head.is_empty() {
        return emit(tail);
    }
    append(head, tail)?;
    emit(&std::mem::take(head))
}

/// A watch response: one event per line.
#[derive(Default)]
pub(super) struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    pub(super) fn feed(&mut self, mut chunk: &[u8], mut emit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            complete(&mut self.partial, &chunk[..end], &mut emit)?;
            chunk = &chunk[end + 1..];
        }
        append(&mut self.partial, chunk)
    }
}

/// A list response: an object whose one array holds the items.
#[derive(Default)]
pub(super) struct Items {
    depth: usize,
    in_items: bool,
    in_string: bool,
    /// The last chunk ended on a backslash.
    escaped: bool,
    partial: Vec<u8>,
    /// The response with its items left out.
    envelope: Vec<u8>,
}

impl Items {
    pub(super) fn feed(&mut self, chunk: &[u8], mut emit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // `start` is where the piece being read, of the envelope or of an item, begins in this chunk.
        let (mut at, mut start) = (0, 0);
        while at < chunk.len() {
            if self.in_string {
                at = self.skip_string(chunk, at);
                continue;
            }
            match chunk[at] {
                b'"' => self.in_string = true,
                opener @ (b'{' | b'[') => {
                    self.depth += 1;
                    if self.depth == 2 && opener == b'[' {
                        self.in_items = true;
                        append(&mut self.envelope, &chunk[start..=at])?;
                    } else if self.depth == 3 && self.in_items {
                        start = at;
                    }
                }
                b'}' | b']' => {
                    if self.depth == 3 && self.in_items {
                        complete(&mut self.partial, &chunk[start..=at], &mut emit)?;
                    } else if self.depth == 2 && self.in_items {
                        (self.in_items, start) = (false, at);
                    }
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {}
            }
            at += 1;
        }
        match (self.in_items, self.depth) {
            (false, _) => append(&mut self.envelope, &chunk[start..]),
            (true, 3..) => append(&mut self.partial, &chunk[start..]),
            (true, _) => Ok(()),
        }
    }

    fn skip_string(&mut self, chunk: &[u8], at: usize) -> usize {
        let from = at + usize::from(std::mem::take(&mut self.escaped));
        if let Some(end) = json::string_end(chunk, from) {
            self.in_string = false;
            return end;
        }
        self.escaped = chunk[from..].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        chunk.len()
    }

    /// What came before the items, while they are arriving.
    pub(super) fn preamble(&self) -> Option<&[u8]> {
        self.in_items.then_some(&self.envelope)
    }

    /// The response without its items. It parses only if the response was complete.
    pub(super) fn envelope(&self) -> &[u8] {
        &self.envelope
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::core::json::tests::any_object;

    fn split(text: &[u8], chunk_size: usize) -> (Vec<Value>, serde_json::Result<Value>) {
        let (mut items, mut found) = (Items::default(), Vec::new());
        for chunk in text.chunks(chunk_size) {
            let keep = |item: &[u8]| Ok(serde_json::from_slice(item).map(|item| found.push(item))?);
            items.feed(chunk, keep).unwrap();
        }
        (found, serde_json::from_slice(items.envelope()))
    }

    proptest! {
        #[test]
        fn a_list_splits_the_same_however_it_is_chunked(
            objects in prop::collection::vec(any_object(), 0..5),
            metadata in any_object(),
            chunk_size in 1..40_usize,
        ) {
            let text = serde_json::to_vec(&json!({"items": objects, "metadata": metadata})).unwrap();
            let (found, envelope) = split(&text, chunk_size);
            prop_assert_eq!(json!(found), json!(objects));
            prop_assert_eq!(envelope.unwrap(), json!({"items": [], "metadata": metadata}));
        }

        #[test]
        fn a_list_cut_short_never_looks_complete(objects in prop::collection::vec(any_object(), 1..4), cut: prop::sample::Index) {
            let text = serde_json::to_vec(&json!({"a": {"resourceVersion": "1"}, "items": objects})).unwrap();
            prop_assert!(split(&text[..cut.index(text.len())], 7).1.is_err());
        }

        #[test]
        fn lines_split_the_same_however_they_are_chunked(wanted in prop::collection::vec("[a-z]{1,9}", 1..6), chunk_size in 1..20_usize) {
            let (mut lines, mut found) = (Lines::default(), Vec::new());
            for chunk in (wanted.join("\n") + "\nunfinished").as_bytes().chunks(chunk_size) {
                lines.feed(chunk, |line| Ok(String::from_utf8(line.into()).map(|line| found.push(line))?)).unwrap();
            }
            prop_assert_eq!(found, wanted);
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let (mut lines, chunk) = (Lines::default(), vec![b'x'; 1 << 20]);
        let error = (0..40).find_map(|_| lines.feed(&chunk, |_| Ok(())).err()).unwrap();
        assert_eq!(error.to_string(), "the API server sent an object over 32 MiB");
    }
}
