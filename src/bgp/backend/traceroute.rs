//! Sends echo requests that expire at the first hop, and collects who says so.
//!
//! The kernel picks among equal-cost routes by hashing the destination, so varying it reaches every router.

use std::{
    collections::BTreeSet,
    io::{self, ErrorKind, Read},
    net::{Ipv4Addr, SocketAddrV4},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use clap::value_parser;
use ipnet::Ipv4Net;
use ring::rand::{SystemRandom, generate};
use socket2::{Domain, Protocol, Socket, Type};

use super::icmp::Echo;
use crate::{bgp::plan::routers::peerable, support::quote::quoted};

const MAX_PROBES: u16 = 256;
/// Routers limit how fast they answer, so probes do not leave in one burst.
const GAP: Duration = Duration::from_millis(50);
/// How long answers are awaited after the last probe.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// The probe's flags, which the operator takes too and passes on.
#[derive(clap::Args)]
#[group(skip)]
pub struct Traceroute {
    /// How many routers a rack has; a probe that finds fewer fails
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=MAX_PROBES.into()))]
    bgp_neighbor_count: u16,
    /// How many packets a probe sends
    #[arg(long, visible_alias = "traceroute-count", value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u16).range(1..=MAX_PROBES.into()))]
    bgp_traceroute_count: u16,
    /// IPv4 addresses or prefixes beyond the routers; the packets expire before they get there
    #[arg(long, value_name = "CIDRS", value_delimiter = ',', default_value = "8.8.8.0/24", value_parser = destination)]
    bgp_probe_destinations: Vec<Ipv4Net>,
}

fn destination(text: &str) -> Result<Ipv4Net, String> {
    let text = text.trim();
    let prefix = text.parse::<Ipv4Net>().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from));
    let prefix = prefix.map_err(|_| format!("{} is not an IPv4 address or prefix", quoted(text)))?.trunc();
    let [first, last] = [prefix.network(), prefix.broadcast()].map(|address| address.octets()[0]);
    if first == 0 || (first..=last).contains(&127) || last >= 224 {
        return Err(format!("{prefix} holds addresses that no router forwards"));
    }
    Ok(prefix)
}

impl Traceroute {
    pub fn check(&self) -> anyhow::Result<()> {
        let (probes, routers) = (self.bgp_traceroute_count, self.bgp_neighbor_count);
        ensure!(
            probes >= routers,
            "{probes} probes cannot find {routers} routers; raise --bgp-traceroute-count"
        );
        let is_bounded = self.bgp_probe_destinations.len() <= MAX_PROBES.into();
        ensure!(is_bounded, "--bgp-probe-destinations takes at most {MAX_PROBES} items");
        Ok(())
    }

    /// The flags that make another process run the same traceroute.
    pub fn arguments(&self) -> [String; 3] {
        let destinations = Vec::from_iter(self.bgp_probe_destinations.iter().map(Ipv4Net::to_string));
        [
            format!("--bgp-neighbor-count={}", self.bgp_neighbor_count),
            format!("--bgp-traceroute-count={}", self.bgp_traceroute_count),
            format!("--bgp-probe-destinations={}", destinations.join(",")),
        ]
    }

    /// One address for each probe. The prefixes take turns, and each starts over when it runs out.
    fn destinations(&self) -> impl Iterator<Item = Ipv4Addr> {
        let turns = (0..).flat_map(|round: u32| {
            let nth =
                move |prefix: &Ipv4Net| prefix.network().to_bits() | (round & prefix.hostmask().to_bits());
            self.bgp_probe_destinations.iter().map(nth)
        });
        turns.map(Ipv4Addr::from_bits).take(self.bgp_traceroute_count.into())
    }

    /// Blocks for at most [`GAP`] per probe and then [`ANSWER_TIMEOUT`].
    pub(super) fn find_routers(&self) -> anyhow::Result<BTreeSet<Ipv4Addr>> {
        let socket = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4))
            .context("cannot open a raw socket, which needs CAP_NET_RAW")?;
        socket.set_ttl_v4(1)?;
        socket.set_write_timeout(Some(ANSWER_TIMEOUT))?;
        // Not the process ID, which is 1 in every container on the node.
        let random =
            generate(&SystemRandom::new()).map_err(|_| anyhow!("the system has no random numbers"))?;
        let identifier = u16::from_ne_bytes(random.expose());

        let mut listener = Listener { socket: &socket, unanswered: Vec::new(), routers: BTreeSet::new() };
        for (sequence, destination) in (0..).zip(self.destinations()) {
            let echo = Echo { destination, identifier, sequence };
            let sent = socket.send_to(&echo.packet(), &SocketAddrV4::new(destination, 0).into());
            sent.with_context(|| format!("cannot send a probe to {destination}"))?;
            listener.unanswered.push(echo);
            listener.listen(GAP)?;
        }
        listener.listen(ANSWER_TIMEOUT)?;

        let Listener { routers, unanswered, .. } = listener;
        ensure!(
            routers.len() >= self.bgp_neighbor_count.into(),
            "found {} of {} routers {:?}: {} of {} probes got no time-exceeded answer",
            routers.len(),
            self.bgp_neighbor_count,
            Vec::from_iter(&routers),
            unanswered.len(),
            self.bgp_traceroute_count,
        );
        Ok(routers)
    }
}

struct Listener<'a> {
    socket: &'a Socket,
    unanswered: Vec<Echo>,
    routers: BTreeSet<Ipv4Addr>,
}

impl Listener<'_> {
    /// Returns early once every probe is answered. The socket gets all of the node's ICMP, so most may be noise.
    fn listen(&mut self, limit: Duration) -> io::Result<()> {
        let (began, mut packet) = (Instant::now(), vec![0; u16::MAX.into()]);
        while !self.unanswered.is_empty() && began.elapsed() < limit {
            // A timeout of zero would mean none.
            let left = limit.saturating_sub(began.elapsed()).max(Duration::from_millis(1));
            self.socket.set_read_timeout(Some(left))?;
            let length = match self.socket.read(&mut packet) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    continue;
                }
                read => read?,
            };
            if let Some((router, echo)) = Echo::expired(&packet[..length])
                && peerable(router.into()).is_ok()
                && let Some(index) = self.unanswered.iter().position(|sent| *sent == echo)
            {
                self.unanswered.swap_remove(index);
                self.routers.insert(router);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_take_turns_and_never_leave_their_prefixes() {
        let traceroute = Traceroute {
            bgp_neighbor_count: 1,
            bgp_traceroute_count: 5,
            bgp_probe_destinations: ["192.0.2.255/31", " 198.51.100.7"]
                .map(|it| destination(it).unwrap())
                .into(),
        };
        let addresses = Vec::from_iter(traceroute.destinations().map(|address| address.to_string()));
        assert_eq!(addresses, ["192.0.2.254", "198.51.100.7", "192.0.2.255", "198.51.100.7", "192.0.2.254"]);
    }

    #[test]
    fn a_destination_must_be_something_that_a_router_forwards() {
        for text in ["", "example.com", "2001:db8::/64", "0.0.0.0/0", "127.0.0.1", "96.0.0.0/3", "224.0.0.1"]
        {
            assert!(destination(text).is_err(), "{text}");
        }
    }
}
