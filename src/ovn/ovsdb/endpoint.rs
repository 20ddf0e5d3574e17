//! Server addresses, written as OVN's own tools write them.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::{Error, TlsFiles};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Unix(PathBuf),
    Tcp { host: String, port: u16 },
    Ssl { host: String, port: u16 },
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Endpoint {
    /// Reads `unix:PATH`, `tcp:HOST[:PORT]` or `ssl:HOST[:PORT]`, with an IPv6 host in brackets.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        match text.split_once(':')? {
            ("unix", path) if !path.is_empty() => Some(Self::Unix(path.into())),
            ("tcp", rest) => host_and_port(rest, default_port).map(|(host, port)| Self::Tcp { host, port }),
            ("ssl", rest) => host_and_port(rest, default_port).map(|(host, port)| Self::Ssl { host, port }),
            _ => None,
        }
    }

    pub(super) async fn connect(&self, tls: Option<&TlsFiles>) -> Result<Box<dyn Stream>, Error> {
        Ok(match self {
            Self::Unix(path) => Box::new(UnixStream::connect(path).await?),
            Self::Tcp { host, port } => Box::new(tcp(host, *port).await?),
            Self::Ssl { host, port } => {
                let tls = tls.ok_or_else(|| Error::Tls("no certificate is configured".into()))?;
                Box::new(super::tls::handshake(tls, host, tcp(host, *port).await?).await?)
            }
        })
    }
}

async fn tcp(host: &str, port: u16) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn host_and_port(text: &str, default_port: u16) -> Option<(String, u16)> {
    let (host, rest) = match text.strip_prefix('[') {
        Some(rest) => rest.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
        None => text.split_at(
            text.find(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)).unwrap_or(text.len()),
        ),
    };
    let port = if rest.is_empty() { default_port } else { rest.strip_prefix(':')?.parse().ok()? };
    (!host.is_empty() && port != 0).then(|| (host.to_owned(), port))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host, port) = match self {
            Self::Unix(path) => return write!(out, "unix:{}", path.display()),
            Self::Tcp { host, port } => ("tcp", host, port),
            Self::Ssl { host, port } => ("ssl", host, port),
        };
        if host.contains(':') {
            write!(out, "{scheme}:[{host}]:{port}")
        } else {
            write!(out, "{scheme}:{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_parse_as_ovn_writes_them() {
        for (text, expected) in [
            ("unix:/run/a:b.sock", "unix:/run/a:b.sock"),
            ("tcp:192.0.2.1", "tcp:192.0.2.1:6641"),
            ("tcp:nb.example:1", "tcp:nb.example:1"),
            ("ssl:[2001:db8::1]", "ssl:[2001:db8::1]:6641"),
            ("ssl:[2001:db8::1]:9", "ssl:[2001:db8::1]:9"),
        ] {
            assert_eq!(Endpoint::parse(text, 6641).unwrap().to_string(), expected);
        }
        for bad in [
            "",
            "unix:",
            "tcp:",
            "192.0.2.1:6641",
            "tcp://nb",
            "tcp:nb:x",
            "tcp:nb:0",
            "tcp:2001:db8::1",
            "ptcp:1",
        ] {
            assert_eq!(Endpoint::parse(bad, 6641), None, "{bad}");
        }
    }
}
