//! Which proxy leads to the API server, and the way through it.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt};

use crate::core::{Error, Result};

/// The proxy that the environment names for `server`, by the rules of Go's `net/http`.
pub(super) fn from_environment(
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()]
            .into_iter()
            .find_map(|name| variable(name).filter(|value| !value.is_empty()))
    };
    let (name, default_port) =
        if server.scheme_str() == Some("https") { ("HTTPS_PROXY", 443) } else { ("HTTP_PROXY", 80) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.to_canonical().is_loopback());
    let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_loopback || exceptions.split(',').any(|entry| exempts(entry.trim(), &host, port)) {
        return Ok(None);
    }
    // The error does not quote the value, which may hold a password.
    let parse =
        |url: String| with_scheme(&url).parse().map_err(|_| Error::msg(format!("{name} is not a URL")));
    variable(name).map(parse).transpose()
}

/// A bare `host:port` stands for plain HTTP.
pub(super) fn with_scheme(url: &str) -> String {
    if url.contains("://") { url.to_owned() } else { format!("http://{url}") }
}

/// Whether one entry of `NO_PROXY` covers the server. One that makes no sense covers nothing.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let pattern = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
        Some((pattern, only_port)) if only_port.parse() == Ok(port) => pattern,
        Some(_) => return false,
        None => entry,
    };
    match (pattern, address) {
        ("*", _) => true,
        ("", _) => false,
        (_, Some(address)) => pattern.trim_matches(['[', ']']).parse() == Ok(address),
        (_, None) => match pattern.strip_prefix("*.").or(pattern.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => host == pattern || host.ends_with(&format!(".{pattern}")),
        },
    }
}

/// An HTTP, HTTPS or SOCKS5 proxy.
#[derive(Clone)]
pub(super) struct Proxy {
    protocol: Protocol,
    /// Where to connect. The scheme says whether with TLS.
    address: Uri,
    /// A user's name and password.
    login: Option<(String, String)>,
}

#[derive(Clone, Copy)]
enum Protocol {
    Connect,
    Socks5,
}

pub(super) type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

impl Proxy {
    pub(super) fn new(url: &Uri) -> Result<Self> {
        let (protocol, scheme, default_port) = match url.scheme_str() {
            Some("http") => (Protocol::Connect, "http", 80),
            Some("https") => (Protocol::Connect, "https", 443),
            Some("socks5" | "socks5h") => (Protocol::Socks5, "http", 1080),
            _ => return Err(Error::msg("a proxy's URL must start with http://, https:// or socks5://")),
        };
        let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(default_port));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = url.authority().and_then(|it| it.as_str().rsplit_once('@')).map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (decode(user), decode(password))
        });
        Ok(Self { protocol, address: format!("{scheme}://{host}:{port}").parse()?, login })
    }

    /// A stream to `server`, whose name the proxy resolves.
    pub(super) async fn open(
        self,
        server: Uri,
        dialer: HttpsConnector<HttpConnector>,
    ) -> Result<Stream, BoxError> {
        let Self { protocol, address, login } = self;
        let step = format!("through the proxy {}", address.authority().map_or("", |it| it.as_str()));
        let stream = match protocol {
            Protocol::Connect => {
                let mut tunnel = Tunnel::new(address, dialer);
                if let Some((user, password)) = login {
                    tunnel = tunnel.with_auth(basic_authorization(&user, &password)?);
                }
                tunnel.oneshot(server).await.map_err(Error::from)
            }
            Protocol::Socks5 => {
                // Connected first, since the library's error leaves out why a connection failed.
                let connected = dialer.oneshot(address.clone()).await;
                let mut stream = Some(connected.map_err(|error| Error::from_boxed(error).context(&step))?);
                let hand_over =
                    tower::service_fn(move |_| std::future::ready(stream.take().ok_or(std::fmt::Error)));
                let mut socks = SocksV5::new(address, hand_over);
                if let Some((user, password)) = login {
                    socks = socks.with_auth(user, password);
                }
                socks.oneshot(server).await.map_err(Error::msg)
            }
        };
        Ok(stream.map_err(|error| error.context(step))?)
    }
}

pub(super) fn basic_authorization(user: &str, password: &str) -> Result<HeaderValue> {
    Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        Ok(from_environment(&server.parse().unwrap(), variable)?.map(|url| url.to_string()))
    }

    fn is_exempt(server: &str, list: &str) -> bool {
        chosen(server, &[("HTTPS_PROXY", "http://proxy.test"), ("no_proxy", list)]).unwrap().is_none()
    }

    #[test]
    fn no_proxy_covers_a_name_by_its_domain_and_port() {
        let covers = |list| is_exempt("https://api.Corp.test:6443", list);
        for list in [
            "*",
            "api.corp.test",
            "CORP.test",
            ".corp.test",
            "*.corp.test",
            "corp.test:6443",
            ",, a/b , test",
        ] {
            assert!(covers(list), "{list}");
        }
        for list in ["", ",", "orp.test", ".api.corp.test", "corp.test:443", ":6443", "0.0.0.0/0", "<local>"]
        {
            assert!(!covers(list), "{list}");
        }
    }

    #[test]
    fn no_proxy_covers_an_address_by_its_network_and_port() {
        for list in ["192.0.2.1", "192.0.2.9/24", "192.0.2.1:443"] {
            assert!(is_exempt("https://192.0.2.1", list), "{list}");
        }
        for list in ["2.1", "192.0.2.1:6443", "192.0.3.0/24", "::/0"] {
            assert!(!is_exempt("https://192.0.2.1", list), "{list}");
        }
        for list in ["2001:db8:0::1", "2001:db8::/32", "[2001:db8::1]:6443"] {
            assert!(is_exempt("https://[2001:db8::1]:6443", list), "{list}");
        }
    }

    #[test]
    fn loopback_is_never_proxied() {
        for server in ["https://localhost", "https://127.0.0.2:6443", "https://[::1]"] {
            assert!(is_exempt(server, ""), "{server}");
        }
    }

    #[test]
    fn the_servers_scheme_picks_the_variable_and_capitals_come_first() {
        let variables =
            [("HTTPS_PROXY", "a:1"), ("https_proxy", "b:1"), ("HTTP_PROXY", ""), ("http_proxy", "c:1")];
        assert_eq!(chosen("https://api.test", &variables).unwrap().unwrap(), "http://a:1/");
        assert_eq!(chosen("http://api.test", &variables).unwrap().unwrap(), "http://c:1/");
    }

    #[test]
    fn a_malformed_proxy_is_named_and_not_quoted() {
        let error = chosen("https://api.test", &[("HTTPS_PROXY", "http://me:pass word@proxy")]).unwrap_err();
        assert_eq!(error.to_string(), "HTTPS_PROXY is not a URL");
    }
}
