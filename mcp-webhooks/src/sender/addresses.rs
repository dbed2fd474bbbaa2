//! Which addresses a delivery may connect to.
//!
//! A subscriber chooses the URL, so without this rule it could have the server post to the server's own network. An
//! address is *public* if IANA's registries of special-purpose addresses leave it globally reachable.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

const fn v4(a: u8, b: u8, c: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), prefix)
}

const fn v6(a: u16, b: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix)
}

/// The few reachable addresses within these are anycast services, which no receiver of webhooks has.
const SPECIAL_V4: [Ipv4Net; 15] = [
    v4(0, 0, 0, 8),       // this network
    v4(10, 0, 0, 8),      // private use
    v4(100, 64, 0, 10),   // shared by a carrier's customers
    v4(127, 0, 0, 8),     // loopback
    v4(169, 254, 0, 16),  // link-local
    v4(172, 16, 0, 12),   // private use
    v4(192, 0, 0, 24),    // protocol assignments
    v4(192, 0, 2, 24),    // documentation
    v4(192, 88, 99, 24),  // 6to4 relays
    v4(192, 168, 0, 16),  // private use
    v4(198, 18, 0, 15),   // benchmarking
    v4(198, 51, 100, 24), // documentation
    v4(203, 0, 113, 24),  // documentation
    v4(224, 0, 0, 4),     // multicast
    v4(240, 0, 0, 4),     // reserved, and broadcast
];

/// All of IPv6 that is given out for global use. Loopback, local and multicast addresses lie outside it.
const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 3);

const SPECIAL_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 23),     // protocol assignments, with Teredo
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4
    v6(0x3fff, 0, 20),     // documentation
];

/// A gateway translates these to the IPv4 address in their last four bytes.
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// The public addresses, and the networks that the operator has added.
#[derive(Clone, Debug, Default)]
pub(super) struct AllowedAddresses(Vec<IpNet>);

impl AllowedAddresses {
    /// Adds a network such as `10.0.0.0/8`, or one address.
    pub(super) fn add(&mut self, network: &str) -> Result<(), &'static str> {
        let network = network.trim();
        let parsed = network.parse().or_else(|_| network.parse::<IpAddr>().map(IpNet::from));
        self.0.push(parsed.map_err(|_| "expected an address, or a network such as 10.0.0.0/8")?);
        Ok(())
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        // `::ffff:a.b.c.d` connects to `a.b.c.d`.
        let address = address.to_canonical();
        is_public(address) || self.0.iter().any(|network| network.contains(&address))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|network| network.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = address.octets();
            is_public(Ipv4Addr::new(a, b, c, d).into())
        }
        IpAddr::V6(address) => {
            GLOBAL_UNICAST.contains(&address)
                && !SPECIAL_V6.iter().any(|network| network.contains(&address))
        }
    }
}

// Nothing here connects to anything.
#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(list: &str) -> impl Iterator<Item = IpAddr> {
        list.split_whitespace().map(|address| address.parse().unwrap())
    }

    #[test]
    fn special_addresses_are_refused_in_every_form() {
        let special = "0.0.0.0 0.255.255.255 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.254
            169.254.0.1 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.8 192.0.2.1 192.88.99.2 192.168.1.1
            198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
            :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
            64:ff9b:1::1 100::1 2001::1 2001:2::1 2001:db8::1 2002:a00:1:: 3fff::1 5f00::1 fc00::1 fdff::1
            fe80::1 fec0::1 ff02::1";
        for address in addresses(special) {
            assert!(!AllowedAddresses::default().contains(address), "{address}");
        }
    }

    #[test]
    fn their_public_neighbours_are_allowed() {
        let public =
            "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0
            192.0.1.0 198.17.255.255 198.20.0.0 223.255.255.255 ::ffff:11.0.0.0 64:ff9b::11.0.0.0
            2001:200::1 2001:db9::1 2003::1 2a00::1";
        for address in addresses(public) {
            assert!(AllowedAddresses::default().contains(address), "{address}");
        }
    }

    #[test]
    fn an_added_network_allows_its_own_addresses_only() {
        let mut allowed = AllowedAddresses::default();
        for network in [" 10.1.2.3/16 ", "FD00::/8", "192.168.0.7"] {
            allowed.add(network).unwrap();
        }
        for address in addresses("10.1.0.1 ::ffff:10.1.0.1 fd12::1 192.168.0.7") {
            assert!(allowed.contains(address), "{address}");
        }
        for address in addresses("10.2.0.1 fc00::1 192.168.0.8 127.0.0.1") {
            assert!(!allowed.contains(address), "{address}");
        }
        assert!(allowed.add("10.0.0.0/33").is_err() && allowed.add("localhost").is_err());
    }
}
