//! Finds the interfaces that ordered policies apply to on this node.

use std::{collections::BTreeSet, io, net::IpAddr};

use crate::firewall::{
    kernel::{Addressing, Device, LinkNews},
    model::{NodeRules, OrderedPolicy, Tiers},
};

/// What the kernel last said. Each part is asked for again only after news of a change.
#[derive(Default)]
pub struct Survey {
    devices: Option<Vec<Device>>,
    addressing: Option<Addressing>,
}

impl Survey {
    /// Takes in news, and says whether it could change the interfaces of these rules' policies.
    pub fn hear(&mut self, news: &LinkNews, rules: &Tiers) -> bool {
        let mut patterns = rules.ordered().iter().map(|it| it.policy.interfaces.as_ref());
        match news {
            LinkNews::Addressing => {
                self.addressing = None;
                patterns.any(|it| it.is_none())
            }
            LinkNews::Present(device) => {
                self.devices = None;
                rules.ordered().iter().any(|it| {
                    let matches = it
                        .policy
                        .interfaces
                        .iter()
                        .any(|patterns| device.names().any(|name| patterns.matches(name)));
                    matches && !device.names().any(|name| it.interfaces.contains(name))
                })
            }
            LinkNews::Gone(_) => {
                self.devices = None;
                false
            }
            LinkNews::Lost => {
                *self = Self::default();
                true
            }
            LinkNews::Filters(_) => false,
        }
    }

    /// `addresses` are the Node's, if they are known.
    pub fn look<'a>(
        &'a mut self,
        current: &Tiers,
        merged: &'a NodeRules,
        addresses: Option<&[IpAddr]>,
        needs_main: bool,
    ) -> io::Result<Binder<'a>> {
        let devices = self.devices.take().map_or_else(|| Device::all(current.interfaces()), Ok)?;
        let mut binder = Binder { devices: self.devices.insert(devices), merged, main: BTreeSet::new() };
        if !needs_main {
            return Ok(binder);
        }
        let addressing = self.addressing.take().map_or_else(Addressing::read, Ok)?;
        let Addressing { addresses: assigned, default_routes } = self.addressing.insert(addressing);
        // A lease that lapses or a link that flaps must not open an interface, so one stays main while it exists.
        let earlier = main_interfaces(current);
        let is_main = |device: &&Device| {
            let has_address = |(address, ifindex): &(IpAddr, u32)| {
                *ifindex == device.ifindex && addresses.is_some_and(|own| own.contains(address))
            };
            default_routes.contains(&device.ifindex)
                || assigned.iter().any(has_address)
                || device.names().any(|name| earlier.contains(name))
        };
        let mut main: BTreeSet<_> =
            binder.devices.iter().filter(is_main).flat_map(|it| binder.names_of(it)).collect();
        // Just after a boot, it may only be late.
        let is_late = |name: &String| {
            addresses.is_none() && !binder.devices.iter().flat_map(Device::names).any(|it| it == name)
        };
        main.extend(earlier.into_iter().filter(is_late));
        binder.main = main;
        Ok(binder)
    }
}

/// The interfaces of the policies that name none.
pub fn main_interfaces(rules: &Tiers) -> BTreeSet<String> {
    let policies = rules.ordered().iter().filter(|it| it.policy.interfaces.is_none());
    policies.flat_map(|it| &it.interfaces).cloned().collect()
}

pub struct Binder<'a> {
    devices: &'a [Device],
    merged: &'a NodeRules,
    main: BTreeSet<String>,
}

impl Binder<'_> {
    pub fn interfaces_of(&self, policy: &OrderedPolicy) -> BTreeSet<String> {
        let Some(patterns) = &policy.interfaces else { return self.main.clone() };
        let matching = self.devices.iter().filter(|device| device.names().any(|name| patterns.matches(name)));
        matching.flat_map(|device| self.names_of(device)).collect()
    }

    /// A device has one set of rules, so it goes by the names that IngressNodeFirewalls give it, if they give it any.
    fn names_of(&self, device: &Device) -> Vec<String> {
        let given: Vec<_> =
            device.names().filter(|name| self.merged.interfaces.contains_key(*name)).cloned().collect();
        if given.is_empty() { vec![device.name.clone()] } else { given }
    }
}
