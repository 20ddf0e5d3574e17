//! Writes a message as Go's `encoding/json` would.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;

use super::{
    Unreadable,
    schema::{Empty, Message, Shape, Type},
    wire::{Fields, Value, bytes_of, integer_of},
};

impl Message {
    /// Appends the JSON of `message`.
    pub(crate) fn write(&self, message: &[u8], json: &mut Vec<u8>) -> Result<(), Unreadable> {
        json.push(b'{');
        self.write_rest(message, json)
    }

    /// The same, into an object that has been opened.
    pub(super) fn write_rest(&self, message: &[u8], json: &mut Vec<u8>) -> Result<(), Unreadable> {
        let mut writer = Writer { json, found: Vec::with_capacity(64) };
        writer.members(self, message)?;
        writer.close(b'}');
        Ok(())
    }
}

struct Writer<'a, 'j> {
    json: &'j mut Vec<u8>,
    /// The fields of the messages that are being written, outermost first, by their places in the JSON.
    found: Vec<(u8, Option<Value<'a>>)>,
}

impl<'a> Writer<'a, '_> {
    /// Each member is followed by a comma. No message contains itself, which bounds the depth.
    fn members(&mut self, message: &Message, bytes: &'a [u8]) -> Result<(), Unreadable> {
        let (layout, start) = (message.layout(), self.found.len());
        for field in Fields(bytes) {
            let (number, value) = field?;
            let place = usize::try_from(number).ok().and_then(|number| *layout.places.get(number)?);
            let place = place.ok_or(Unreadable)?;
            if !(value.is_zero() && layout.fields[usize::from(place)].empty == Empty::Omit) {
                self.found.push((place, Some(value)));
            }
        }
        for &place in &layout.nullable {
            if self.found[start..].iter().all(|(other, _)| *other != place) {
                self.found.push((place, None));
            }
        }
        self.found[start..].sort_by_key(|(place, _)| *place);

        let (mut at, end) = (start, self.found.len());
        while at < end {
            let (place, first) = self.found[at];
            let field = &layout.fields[usize::from(place)];
            let count = self.found[at..end].iter().take_while(|(other, _)| *other == place).count();
            let values = at..at + count;
            at += count;
            if let (Shape::Inline, Type::Message(inner), Some(value)) = (field.shape, field.type_, first) {
                self.members(inner, value.bytes()?)?;
                continue;
            }
            self.text(&field.name);
            match (first, field.shape) {
                (None, _) => self.text("null"),
                (Some(value), Shape::One | Shape::Inline) => self.value(field.type_, value)?,
                (Some(_), shape) => {
                    let [opener, closer] = if shape == Shape::Map { *b"{}" } else { *b"[]" };
                    self.json.push(opener);
                    for index in values {
                        self.item(shape, field.type_, self.found[index].1.ok_or(Unreadable)?)?;
                    }
                    self.close(closer);
                }
            }
            self.json.push(b',');
        }
        self.found.truncate(start);
        Ok(())
    }

    fn item(&mut self, shape: Shape, type_: Type, mut value: Value<'a>) -> Result<(), Unreadable> {
        if shape == Shape::Map {
            let entry = value.bytes()?;
            string(bytes_of(entry, 1)?, self.json);
            self.json.push(b':');
            value = Value::Bytes(bytes_of(entry, 2)?);
        }
        self.value(type_, value)?;
        self.json.push(b',');
        Ok(())
    }

    fn value(&mut self, type_: Type, value: Value<'a>) -> Result<(), Unreadable> {
        match (type_, value) {
            (Type::String, Value::Bytes(text)) => string(text, self.json),
            (Type::Message(message), Value::Bytes(bytes)) => {
                self.text(message.opener());
                self.members(message, bytes)?;
                self.close(b'}');
            }
            (Type::Bool, Value::Number(bits)) => self.text(if bits == 0 { "false" } else { "true" }),
            (Type::Int, Value::Number(bits)) => self.integer(bits.cast_signed()),
            (Type::Bytes, Value::Bytes(bytes)) => {
                _ = write!(self.json, "\"{}\"", BASE64_STANDARD.encode(bytes))
            }
            (Type::Quantity, Value::Bytes(bytes)) => string(bytes_of(bytes, 1)?, self.json),
            (Type::IntOrString, Value::Bytes(bytes)) => match integer_of(bytes, 1)? {
                0 => self.integer(integer_of(bytes, 2)?),
                _ => string(bytes_of(bytes, 3)?, self.json),
            },
            (Type::Time | Type::MicroTime | Type::Json, Value::Bytes([])) => self.text("null"),
            (Type::Json, Value::Bytes(bytes)) => self.json.extend_from_slice(bytes_of(bytes, 1)?),
            (Type::Time, Value::Bytes(bytes)) => _ = write!(self.json, "\"{:.0}\"", time(bytes)?),
            (Type::MicroTime, Value::Bytes(bytes)) => _ = write!(self.json, "\"{:.6}\"", time(bytes)?),
            _ => return Err(Unreadable),
        }
        Ok(())
    }

    fn text(&mut self, text: &str) {
        self.json.extend_from_slice(text.as_bytes());
    }

    fn integer(&mut self, number: i64) {
        _ = serde_json::to_writer(&mut *self.json, &number);
    }

    /// In place of the last comma.
    fn close(&mut self, closer: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(closer);
    }
}

fn time(message: &[u8]) -> Result<Timestamp, Unreadable> {
    let nanoseconds = integer_of(message, 2)?.try_into().map_err(|_| Unreadable)?;
    Timestamp::new(integer_of(message, 1)?, nanoseconds).map_err(|_| Unreadable)
}

/// Go escapes what HTML and JavaScript would mind, and replaces each byte that is not UTF-8.
pub(super) fn string(text: &[u8], json: &mut Vec<u8>) {
    let is_plain = |byte: u8| (b' '..=0x7f).contains(&byte) && !b"\"\\<>&".contains(&byte);
    json.push(b'"');
    // With no early exit, the compiler can look at many bytes at once.
    if text.iter().fold(true, |all, &byte| all & is_plain(byte)) {
        json.extend_from_slice(text);
    } else {
        for chunk in text.utf8_chunks() {
            chunk.valid().chars().for_each(|character| escaped(character, json));
            chunk.invalid().iter().for_each(|_| json.extend_from_slice(br"\ufffd"));
        }
    }
    json.push(b'"');
}

fn escaped(character: char, json: &mut Vec<u8>) {
    let short = match character {
        '"' | '\\' => character,
        '\n' => 'n',
        '\r' => 'r',
        '\t' => 't',
        '\u{8}' => 'b',
        '\u{c}' => 'f',
        ..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
            return drop(write!(json, "\\u{:04x}", u32::from(character)));
        }
        _ => return json.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
    };
    json.extend_from_slice(&[b'\\', short as u8]);
}
