//! Blocking netlink requests, for code that runs in the middle of a swap.

use std::{convert::Infallible, io};

use rtnetlink::{
    packet_core::{
        NLA_HEADER_SIZE, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
        NetlinkPayload, NetlinkSerializable, NlasIterator,
    },
    sys::Socket,
};

/// Sends one request to the kernel, which never keeps an answer waiting.
pub fn ask<M: NetlinkDeserializable>(
    netlink: &Socket,
    request: impl NetlinkSerializable,
    flags: u16,
    mut take: impl FnMut(M),
) -> io::Result<()> {
    let mut message = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    netlink.send(&bytes, 0)?;
    loop {
        for answer in messages(&netlink.recv_from_full()?.0) {
            match answer? {
                NetlinkPayload::InnerMessage(answer) => take(answer),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                _ => return Ok(()),
            }
        }
        if flags & NLM_F_DUMP != NLM_F_DUMP {
            return Ok(());
        }
    }
}

/// The messages in one datagram.
pub(super) fn messages<M: NetlinkDeserializable>(
    mut datagram: &[u8],
) -> impl Iterator<Item = io::Result<NetlinkPayload<M>>> {
    std::iter::from_fn(move || {
        let message = (!datagram.is_empty()).then(|| NetlinkMessage::<M>::deserialize(datagram))?;
        let length = message.as_ref().map_or(datagram.len(), |message| message.header.length as usize);
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(message.map(|message| message.payload).map_err(|error| io::Error::other(error.to_string())))
    })
}

/// A message that is read only where it is asked. The typed ones fail as a whole if any attribute of any driver or
/// filter has a size that their crate does not expect, and a device that cannot be read would go unfiltered.
pub(super) struct Message {
    pub kind: u16,
    pub body: Vec<u8>,
}

impl NetlinkDeserializable for Message {
    type Error = Infallible;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self { kind: header.message_type, body: payload.to_vec() })
    }
}

/// The bytes of a message's or an attribute's value.
#[derive(Clone, Copy, Default)]
pub(super) struct Field<'a>(pub &'a [u8]);

impl<'a> Field<'a> {
    /// What follows a fixed header.
    pub fn skip(self, bytes: usize) -> Self {
        Self(self.0.get(bytes..).unwrap_or_default())
    }

    /// The nested attributes of one kind.
    pub fn all(self, kind: u16) -> impl Iterator<Item = Self> {
        let attributes = NlasIterator::new(self.0).map_while(Result::ok);
        attributes.filter(move |attribute| attribute.kind() == kind).map(|attribute| {
            let end = attribute.length().into();
            Self(&attribute.into_inner()[NLA_HEADER_SIZE..end])
        })
    }

    /// The first of them, or an empty field.
    pub fn get(self, kind: u16) -> Self {
        self.all(kind).next().unwrap_or_default()
    }

    /// The first bytes, or zeros if there are fewer.
    pub fn bytes<const N: usize>(self) -> [u8; N] {
        self.0.first_chunk().copied().unwrap_or([0; N])
    }

    pub fn number(self) -> u32 {
        u32::from_ne_bytes(self.bytes())
    }

    pub fn text(self) -> String {
        String::from_utf8_lossy(self.0.strip_suffix(&[0]).unwrap_or(self.0)).into_owned()
    }
}
