//! Tells which TCP sockets belong together. The agent cannot see other processes, but it can see each socket's user
//! and cgroup.

use std::io;

use rtnetlink::{
    packet_core::{NLM_F_DUMP, NetlinkSerializable},
    sys::{Socket, protocols::NETLINK_SOCK_DIAG},
};

use super::netlink::{Field, Message, ask};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_CGROUP_ID: u16 = 21;
const TCP_TIME_WAIT: u32 = 6;

/// As near to one program as the kernel tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub user: u32,
    /// In the version 2 hierarchy. It is the same for all on a host that does not use that one.
    pub cgroup: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnedSocket {
    pub inode: u64,
    pub local_port: u16,
    pub owner: Owner,
}

/// Every TCP socket that some process has open, listeners included.
pub fn tcp_sockets() -> io::Result<Vec<OwnedSocket>> {
    let (netlink, mut sockets) = (Socket::new(NETLINK_SOCK_DIAG)?, Vec::new());
    for family in [libc::AF_INET, libc::AF_INET6] {
        ask(&netlink, Request { family: family as u8 }, NLM_F_DUMP, |message: Message| {
            // The offsets are those of `inet_diag_msg`.
            let at = |offset| Field(&message.body).skip(offset);
            let cgroup = u64::from_ne_bytes(at(72).get(INET_DIAG_CGROUP_ID).bytes());
            let owner = Owner { user: at(64).number(), cgroup };
            let local_port = u16::from_be_bytes(at(4).bytes());
            sockets.push(OwnedSocket { inode: at(68).number().into(), local_port, owner });
        })?;
    }
    sockets.retain(|socket| socket.inode != 0);
    Ok(sockets)
}

/// An `inet_diag_req_v2` for all sockets of a family.
struct Request {
    family: u8,
}

impl NetlinkSerializable for Request {
    fn message_type(&self) -> u16 {
        SOCK_DIAG_BY_FAMILY
    }

    fn buffer_len(&self) -> usize {
        56
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer[..2].copy_from_slice(&[self.family, libc::IPPROTO_TCP as u8]);
        buffer[4..8].copy_from_slice(&(!(1u32 << TCP_TIME_WAIT)).to_ne_bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, os::unix::fs::MetadataExt};

    use super::*;

    #[test]
    fn a_listener_is_found_with_its_user_and_cgroup() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let file = std::fs::File::from(std::os::fd::OwnedFd::from(listener));
        let metadata = file.metadata().unwrap();
        let found = tcp_sockets().unwrap().into_iter().find(|it| it.inode == metadata.ino()).unwrap();
        assert_eq!((found.local_port, found.owner.user), (port, metadata.uid()));
        assert_ne!(found.owner.cgroup, 0);
    }
}
