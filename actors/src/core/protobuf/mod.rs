//! Turns the protobuf of built-in kinds into the JSON that the API server would have sent, byte for byte.
//!
//! The server writes protobuf several times faster than JSON. Nothing past the watch knows of it, so authors' types and
//! views stay as they are.

mod schema;
#[cfg(test)]
mod tests;
mod transcode;
pub(crate) mod wire;

pub(crate) use self::schema::Message;
use self::wire::{Fields, bytes_of};

pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// Before each envelope.
pub(crate) const MAGIC: &[u8] = b"k8s\0";

/// The cause may be a field that is newer than the schema. JSON is the answer to that, and to any other.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the API server's protobuf has something that this version does not know")]
pub(crate) struct Unreadable;

/// What an envelope says that it holds.
#[derive(Clone, Copy)]
pub(crate) struct TypeMeta<'a> {
    api_version: &'a str,
    kind: &'a str,
}

impl<'a> TypeMeta<'a> {
    pub(crate) fn read(message: &'a [u8]) -> Result<Self, Unreadable> {
        let text = |number| str::from_utf8(bytes_of(message, number)?).map_err(|_| Unreadable);
        Ok(Self { api_version: text(1)?, kind: text(2)? })
    }

    /// That of a list's items.
    pub(crate) fn item(self) -> Result<&'static Message, Unreadable> {
        Self { kind: self.kind.strip_suffix("List").ok_or(Unreadable)?, ..self }.message()
    }

    fn message(self) -> Result<&'static Message, Unreadable> {
        let api_version = if self.kind == "Status" { "meta.k8s.io/v1" } else { self.api_version };
        Message::of(api_version, self.kind).ok_or(Unreadable)
    }
}

/// Appends the JSON of the object in `envelope`.
pub(crate) fn write_object(envelope: &[u8], json: &mut Vec<u8>) -> Result<(), Unreadable> {
    let envelope = envelope.strip_prefix(MAGIC).ok_or(Unreadable)?;
    // A cut-off envelope would otherwise pass for an empty object.
    Fields(envelope).try_for_each(|field| field.map(drop))?;
    let types = TypeMeta::read(bytes_of(envelope, 1)?)?;
    let message = types.message()?;
    for piece in [r#"{"kind":""#, types.kind, r#"","apiVersion":"#] {
        json.extend_from_slice(piece.as_bytes());
    }
    transcode::string(types.api_version.as_bytes(), json);
    json.push(b',');
    message.write_rest(bytes_of(envelope, 2)?, json)
}

/// Appends the JSON of a watch event.
pub(crate) fn write_event(event: &[u8], json: &mut Vec<u8>) -> Result<(), Unreadable> {
    json.extend_from_slice(br#"{"type":"#);
    transcode::string(bytes_of(event, 1)?, json);
    json.extend_from_slice(br#","object":"#);
    write_object(bytes_of(bytes_of(event, 2)?, 1)?, json)?;
    json.push(b'}');
    Ok(())
}
