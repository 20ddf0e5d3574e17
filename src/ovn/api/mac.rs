//! Ethernet addresses.

use std::fmt;
use std::str::FromStr;

use ring::digest::{SHA256, digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac([u8; 6]);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a unicast MAC address")]
pub struct NotAMac;

impl Mac {
    /// A locally administered address that is not `taken`. It follows from `seed`, so a retry picks the same.
    pub fn derive(seed: &str, taken: impl Fn(Mac) -> bool) -> Self {
        let mut hash = digest(&SHA256, seed.as_bytes());
        loop {
            let mut bytes = [0x0a; 6];
            bytes[1..].copy_from_slice(&hash.as_ref()[..5]);
            if !taken(Self(bytes)) {
                return Self(bytes);
            }
            hash = digest(&SHA256, hash.as_ref());
        }
    }
}

impl FromStr for Mac {
    type Err = NotAMac;

    /// Accepts only what an interface can have: no multicast address, and not all zeros.
    fn from_str(text: &str) -> Result<Self, NotAMac> {
        let octet = |part: &str| {
            let is_hex = part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
            u8::from_str_radix(part, 16).ok().filter(|_| is_hex)
        };
        let octets: Vec<u8> = text.split(':').map(octet).collect::<Option<_>>().ok_or(NotAMac)?;
        let bytes: [u8; 6] = octets.try_into().map_err(|_| NotAMac)?;
        if bytes[0] & 1 == 1 || bytes == [0; 6] { Err(NotAMac) } else { Ok(Self(bytes)) }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unicast_addresses_parse() {
        assert_eq!("0A:00:00:Bc:00:01".parse::<Mac>().unwrap().to_string(), "0a:00:00:bc:00:01");
        for bad in
            ["", "dynamic", "01:00:5e:00:00:01", "00:00:00:00:00:00", "02:00:00:00:00", "+2:00:00:00:00:01"]
        {
            assert_eq!(bad.parse::<Mac>(), Err(NotAMac), "{bad}");
        }
    }

    #[test]
    fn a_derived_address_is_stable_local_and_avoids_clashes() {
        let first = Mac::derive("seed", |_| false);
        assert_eq!(first, Mac::derive("seed", |_| false));
        assert_eq!(first.0[0] & 0b11, 0b10);
        assert_ne!(first, Mac::derive("other", |_| false));
        assert_ne!(first, Mac::derive("seed", |mac| mac == first));
    }
}
