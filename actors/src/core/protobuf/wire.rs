//! Protobuf's wire format, of which Kubernetes uses only varints and byte strings.

use super::Unreadable;

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    pub(crate) fn bytes(self) -> Result<&'a [u8], Unreadable> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Unreadable) }
    }

    pub(super) fn is_zero(self) -> bool {
        matches!(self, Self::Number(0) | Self::Bytes([]))
    }
}

/// Takes one from the front of `rest`. `None` if that ends first.
#[inline]
pub(crate) fn varint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// The fields of a message, with their numbers. Stop at the first error.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u64, Value<'a>), Unreadable>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rest = &mut self.0;
        let has_more = !rest.is_empty();
        let mut field = || {
            let (tag, number) = (varint(rest)?, varint(rest)?);
            let value = match tag & 7 {
                0 => Value::Number(number),
                2 => Value::Bytes(rest.split_off(..usize::try_from(number).ok()?)?),
                _ => return None,
            };
            Some((tag >> 3, value))
        };
        has_more.then(|| field().ok_or(Unreadable))
    }
}

fn find(message: &[u8], wanted: u64) -> Result<Option<Value<'_>>, Unreadable> {
    let found = Fields(message).find(|field| !field.as_ref().is_ok_and(|(number, _)| *number != wanted));
    Ok(found.transpose()?.map(|(_, value)| value))
}

/// Empty if the field is absent.
pub(crate) fn bytes_of(message: &[u8], number: u64) -> Result<&[u8], Unreadable> {
    find(message, number)?.map_or(Ok(&[]), Value::bytes)
}

/// Zero if the field is absent.
pub(super) fn integer_of(message: &[u8], number: u64) -> Result<i64, Unreadable> {
    match find(message, number)? {
        None => Ok(0),
        Some(Value::Number(bits)) => Ok(bits.cast_signed()),
        Some(Value::Bytes(_)) => Err(Unreadable),
    }
}

/// Encodes a message of byte strings.
#[cfg(feature = "testing")]
pub(crate) fn encode(fields: &[(u8, &[u8])]) -> Vec<u8> {
    let mut message = Vec::new();
    for (number, bytes) in fields {
        for mut rest in [usize::from(*number) << 3 | 2, bytes.len()] {
            while rest >= 0x80 {
                message.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            message.push(rest as u8);
        }
        message.extend_from_slice(bytes);
    }
    message
}

/// Encodes an object as the API server sends it.
#[cfg(feature = "testing")]
pub(crate) fn envelope(api_version: &str, kind: &str, object: &[u8]) -> Vec<u8> {
    let types = encode(&[(1, api_version.as_bytes()), (2, kind.as_bytes())]);
    [super::MAGIC, &encode(&[(1, &types), (2, object), (3, b""), (4, b"")])].concat()
}

/// Encodes a frame of a watch.
#[cfg(feature = "testing")]
pub(crate) fn frame(event_type: &str, envelope: &[u8]) -> Vec<u8> {
    let event = encode(&[(1, event_type.as_bytes()), (2, &encode(&[(1, envelope)]))]);
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}
