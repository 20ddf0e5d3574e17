//! Finds where each message ends. OVSDB sends JSON objects back to back, with no length or delimiter.

use super::Error;

/// Looks at each byte once, however many reads a message takes. Trying to parse after every read would be
/// quadratic in the first monitor reply, which holds the whole database.
#[derive(Default)]
pub struct Framer {
    buffer: Vec<u8>,
    /// Where the unfinished message begins.
    start: usize,
    scanned: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

const READ_SIZE: usize = 64 * 1024;

impl Framer {
    /// The buffer to append received bytes to.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.start > 0 {
            self.buffer.drain(..self.start);
            self.buffer.shrink_to(4 * READ_SIZE);
            self.scanned -= std::mem::take(&mut self.start);
        }
        // Doubling would take twice the limit for a message that only just reaches it.
        if self.buffer.capacity() - self.buffer.len() < READ_SIZE {
            self.buffer.reserve_exact(READ_SIZE.max(self.buffer.len() / 8));
        }
        &mut self.buffer
    }

    /// The next whole message, if one has arrived.
    pub fn next(&mut self, max_bytes: usize) -> Result<Option<&[u8]>, Error> {
        while let Some(&byte) = self.buffer.get(self.scanned) {
            self.scanned += 1;
            if self.scanned - self.start > max_bytes {
                return Err(Error::Protocol(format!("a message is longer than {max_bytes} bytes")));
            }
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' => self.depth += 1,
                b'}' if self.depth == 1 => {
                    self.depth = 0;
                    let start = std::mem::replace(&mut self.start, self.scanned);
                    return Ok(Some(&self.buffer[start..self.scanned]));
                }
                b'}' if self.depth > 1 => self.depth -= 1,
                _ if self.depth > 0 || byte.is_ascii_whitespace() => {}
                _ => return Err(Error::Protocol(format!("a message starts with byte {byte:#04x}"))),
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #[test]
        fn messages_come_out_whole_however_they_are_cut(
            texts in prop::collection::vec(r#"[{}\[\]"\\é ]{0,12}"#, 1..6),
            read_size in 1..40_usize,
        ) {
            let sent: Vec<Value> = texts.iter().map(|text| json!({"a": [{text: text}]})).collect();
            let stream: String = sent.iter().map(|message| format!("{message}\n")).collect();
            let (mut framer, mut received) = (Framer::default(), Vec::<Value>::new());
            for chunk in stream.as_bytes().chunks(read_size) {
                framer.buffer().extend(chunk);
                while let Some(message) = framer.next(1000).unwrap() {
                    received.push(serde_json::from_slice(message).unwrap());
                }
            }
            prop_assert_eq!(received, sent);
        }
    }

    #[test]
    fn another_protocol_or_an_endless_message_is_an_error() {
        for (stream, expected) in
            [("HTTP/1.1 400", "starts with byte 0x48"), (r#"{"a":"bcdefghij"#, "longer than 10")]
        {
            let mut framer = Framer::default();
            framer.buffer().extend(stream.bytes());
            assert!(framer.next(10).unwrap_err().to_string().contains(expected));
        }
    }
}
