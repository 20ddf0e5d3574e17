//! Listening addresses on the command line.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

/// An address as Go operators take it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BindAddress {
    Off,
    Everywhere(u16),
    At(SocketAddr),
}

impl BindAddress {
    pub fn resolve(self) -> Option<SocketAddr> {
        match self {
            Self::Off => None,
            Self::At(address) => Some(address),
            Self::Everywhere(port) => {
                // The IPv6 wildcard takes IPv4 too, but a kernel may be built without IPv6.
                let has_ipv6 = TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
                let any: IpAddr =
                    if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
                Some(SocketAddr::new(any, port))
            }
        }
    }
}

pub fn bind_address(text: &str) -> Result<BindAddress, &'static str> {
    let parsed = match text.split_once(':') {
        None if text == "0" => Some(BindAddress::Off),
        Some(("", port)) => port.parse().ok().map(BindAddress::Everywhere),
        Some(("localhost", port)) => {
            port.parse().ok().map(|port| BindAddress::At((Ipv4Addr::LOCALHOST, port).into()))
        }
        _ => text.parse().ok().map(BindAddress::At),
    };
    parsed.ok_or("expected :PORT, IP:PORT, [IPv6]:PORT, or 0 for off")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bind_addresses_are_read_as_go_reads_them() {
        assert_eq!(bind_address("0"), Ok(BindAddress::Off));
        assert_eq!(bind_address(":8080"), Ok(BindAddress::Everywhere(8080)));
        assert_eq!(bind_address("[::1]:1"), Ok(BindAddress::At("[::1]:1".parse().unwrap())));
        assert_eq!(bind_address("localhost:1"), bind_address("127.0.0.1:1"));
        assert!(["8080", ":", ":70000", "host:1"].iter().all(|text| bind_address(text).is_err()));
    }
}
