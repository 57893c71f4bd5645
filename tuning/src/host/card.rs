//! From an address to its network interface, and on to the hardware below that.

use std::collections::BTreeSet;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use nix::ifaddrs::getifaddrs;

use crate::tree::Tree;

/// Deeper than any real stack of bridges, VLANs and bonds.
const MAX_LAYERS: usize = 8;

/// The network interface that carries the traffic. A container's shows no hardware.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    /// Such as `eth0` or `bond0`.
    pub name: String,
    /// The NUMA nodes of its hardware, where the firmware tells.
    pub nodes: BTreeSet<usize>,
    /// The hardware's interrupts.
    pub irqs: BTreeSet<u32>,
    /// How many queues the hardware receives on.
    pub queues: usize,
}

impl Card {
    /// The interface of that name, or else that of the default route.
    pub(super) fn read(tree: Tree<'_>, name: Option<&str>) -> Option<Card> {
        let name = name.map(str::to_owned).or_else(|| default_route(tree))?;
        let mut card = Card {
            name: name.clone(),
            ..Card::default()
        };
        card.descend(tree, &name, MAX_LAYERS);
        Some(card)
    }

    fn descend(&mut self, tree: Tree<'_>, name: &str, layers: usize) {
        let interface = Path::new("sys/class/net").join(name);
        if let Some(device) = tree.resolve(interface.join("device")) {
            self.nodes.extend(tree.node(&device));
            let irqs = tree.inherited(&device, "msi_irqs");
            let irqs = irqs.into_iter().flat_map(|folder| tree.names(folder));
            (self.irqs).extend(irqs.filter_map(|irq| irq.parse::<u32>().ok()));
            let queues = tree.names(interface.join("queues"));
            self.queues += queues.iter().filter(|it| it.starts_with("rx-")).count();
        }
        for entry in tree.names(&interface) {
            if let Some(lower) = entry.strip_prefix("lower_").filter(|_| layers > 0) {
                self.descend(tree, lower, layers - 1);
            }
        }
    }
}

/// The interface that has the address `HOST:PORT`. Loopback and wildcard addresses have none.
pub(super) fn interface_of(listen: &str) -> Option<String> {
    let ip = listen.to_socket_addrs().ok()?.next()?.ip().to_canonical();
    if ip.is_loopback() || ip.is_unspecified() {
        return None;
    }
    let interface = getifaddrs().ok()?.find(|interface| {
        interface.address.is_some_and(|address| match ip {
            IpAddr::V4(ip) => address.as_sockaddr_in().is_some_and(|it| it.ip() == ip),
            IpAddr::V6(ip) => address.as_sockaddr_in6().is_some_and(|it| it.ip() == ip),
        })
    })?;
    // A second address may have a label, such as `eth0:1`. One on `lo` is reached by routing.
    let name = interface.interface_name.split(':').next()?;
    (name != "lo").then(|| name.to_owned())
}

/// The interface of the default route with the least metric, in IPv4 or else in IPv6.
fn default_route(tree: Tree<'_>) -> Option<String> {
    let best = |file, name: usize, prefix: usize, metric: usize, radix| {
        let table = tree.text(file)?;
        let routes = table.lines().filter_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let metric = u32::from_str_radix(fields.get(metric)?, radix).ok()?;
            let is_default = fields.get(prefix)?.bytes().all(|digit| digit == b'0');
            // Routes that only reject are on these.
            let name = fields.get(name).filter(|it| !["lo", "*"].contains(it))?;
            is_default.then(|| (metric, (*name).to_owned()))
        });
        routes.min().map(|(_, name)| name)
    };
    best("proc/net/route", 0, 7, 6, 10).or_else(|| best("proc/net/ipv6_route", 9, 1, 5, 16))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::Fake;

    #[test]
    fn a_vlan_on_a_bond_leads_to_the_hardware_of_both_ports() {
        let host = Fake::new(2, 1);
        host.card("eth0", 0, &[40, 41]);
        host.card("eth1", 1, &[50]);
        for (upper, lower) in [("bond0", "eth0"), ("bond0", "eth1"), ("vlan7", "bond0")] {
            let link = format!("sys/class/net/{upper}/lower_{lower}");
            host.link(&link, &format!("sys/class/net/{lower}"));
        }
        let expected = Card {
            name: "vlan7".to_owned(),
            nodes: [0, 1].into(),
            irqs: [40, 41, 50].into(),
            queues: 3,
        };
        assert_eq!(Card::read(host.tree(), Some("vlan7")), Some(expected));
    }

    #[test]
    fn without_an_interface_the_best_default_route_decides() {
        let v4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
                  near 000200C0 00000000 0001 0 0 0 00FFFFFF\n\
                  backup 00000000 010200C0 0003 0 0 600 00000000\n\
                  main 00000000 010200C0 0003 0 0 100 00000000";
        let v6 = "fd00 40 0 00 0 00000100 1 0 1 near\n\
                  0000 00 0 00 0 00000001 1 0 00200200 lo\n\
                  0000 00 0 00 1 00000a00 1 0 3 six";
        for (v4, v6, expected) in [
            (v4, v6, Some("main")),
            ("", v6, Some("six")),
            ("", "", None),
        ] {
            let host = Fake::new(1, 1);
            host.write("proc/net/route", v4);
            host.write("proc/net/ipv6_route", v6);
            let name = Card::read(host.tree(), None).map(|card| card.name);
            assert_eq!(name.as_deref(), expected);
        }
    }

    #[test]
    fn loopback_and_wildcard_addresses_name_no_interface() {
        for listen in ["127.0.0.1:1", "[::1]:1", "0.0.0.0:1", "[::]:1", "no port"] {
            assert_eq!(interface_of(listen), None, "{listen}");
        }
    }
}
