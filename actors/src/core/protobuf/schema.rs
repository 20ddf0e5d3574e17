//! The messages of the built-in kinds, from `schema.txt`.
//!
//! That has a line with each message's name, and under it one for each field, in the order of the JSON:
//!
//! ```text
//! NUMBER NAME one|list|map|inline keep|omit|null TYPE
//! ```

use std::sync::{LazyLock, OnceLock};

/// Sorted by name. Each is parsed when it is first used, since a process needs few of them.
static MESSAGES: LazyLock<Vec<Message>> = LazyLock::new(|| {
    let mut rest = include_str!("schema.txt");
    let blocks = std::iter::from_fn(|| {
        let (name, body) = rest.split_once('\n')?;
        let length = body.split_inclusive('\n').take_while(|line| line.starts_with(' ')).map(str::len).sum();
        let lines;
        (lines, rest) = body.split_at(length);
        Some(Message { name, lines, layout: OnceLock::new() })
    });
    blocks.filter(|message| !message.name.starts_with('#')).collect()
});

pub(crate) struct Message {
    name: &'static str,
    lines: &'static str,
    layout: OnceLock<Layout>,
}

pub(super) struct Layout {
    /// In the order of the JSON.
    pub(super) fields: Box<[Field]>,
    /// Each field's place there, by its number.
    pub(super) places: Box<[Option<u8>]>,
    /// The places of the fields that are [`Empty::Null`].
    pub(super) nullable: Box<[u8]>,
}

pub(super) struct Field {
    number: usize,
    /// With its quotes and the colon.
    pub(super) name: Box<str>,
    pub(super) shape: Shape,
    pub(super) empty: Empty,
    pub(super) type_: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    One,
    List,
    Map,
    /// A message whose fields are its parent's in the JSON.
    Inline,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Empty {
    /// The JSON has it if the protobuf does.
    Keep,
    /// The protobuf always has it, and the JSON only if it is not zero.
    Omit,
    /// The JSON has `null` if the protobuf lacks it.
    Null,
}

#[derive(Clone, Copy)]
pub(super) enum Type {
    Bool,
    Bytes,
    Int,
    IntOrString,
    Json,
    MicroTime,
    Quantity,
    String,
    Time,
    Message(&'static Message),
}

impl Message {
    pub(crate) fn of(api_version: &str, kind: &str) -> Option<&'static Self> {
        Self::named(&[api_version, kind].join("."))
    }

    fn named(name: &str) -> Option<&'static Self> {
        MESSAGES.binary_search_by_key(&name, |message| message.name).ok().map(|place| &MESSAGES[place])
    }

    #[cfg(test)]
    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        MESSAGES.iter()
    }

    /// How its JSON starts inside another message. The server names the kind of a StatefulSet's claims, in JSON only.
    pub(super) fn opener(&self) -> &'static str {
        if self.name == "v1.PersistentVolumeClaim" {
            r#"{"kind":"PersistentVolumeClaim","apiVersion":"v1","#
        } else {
            "{"
        }
    }

    pub(super) fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| {
            let parse = |line| Field::parse(line).expect("a test parses every line");
            let fields: Box<[Field]> = self.lines.lines().map(parse).collect();
            let placed = || (0..).zip(&fields);
            let highest = fields.iter().map(|field| field.number).max().unwrap_or(0);
            let place =
                |number| placed().find_map(|(place, field)| (field.number == number).then_some(place));
            let nullable =
                placed().filter_map(|(place, field)| (field.empty == Empty::Null).then_some(place));
            Layout { places: (0..=highest).map(place).collect(), nullable: nullable.collect(), fields }
        })
    }
}

impl Field {
    fn parse(line: &'static str) -> Option<Self> {
        let [number, name, shape, empty, type_] = Vec::from_iter(line.split_whitespace()).try_into().ok()?;
        Some(Self {
            number: number.parse().ok()?,
            name: format!("\"{name}\":").into(),
            shape: match shape {
                "list" => Shape::List,
                "map" => Shape::Map,
                "inline" => Shape::Inline,
                _ => Shape::One,
            },
            empty: match empty {
                "omit" => Empty::Omit,
                "null" => Empty::Null,
                _ => Empty::Keep,
            },
            type_: match type_ {
                "bool" => Type::Bool,
                "bytes" => Type::Bytes,
                "int" => Type::Int,
                "intorstring" => Type::IntOrString,
                "json" => Type::Json,
                "microtime" => Type::MicroTime,
                "quantity" => Type::Quantity,
                "string" => Type::String,
                "time" => Type::Time,
                message => Type::Message(Message::named(message)?),
            },
        })
    }
}
