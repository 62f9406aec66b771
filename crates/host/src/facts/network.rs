//! The address at which peers are likely to reach a host.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::system::read_value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// The address that the SSH connection arrived at, which behind NAT is the private one. After
    /// a tunnel, the address on the default route.
    pub address: Option<IpAddr>,
    /// The interface that has it.
    pub interface: Option<String>,
    /// The port that sshd listens on, which a forwarded port hides from the controller.
    pub ssh_port: Option<u16>,
}

impl Network {
    pub fn read() -> Self {
        let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
        let field = |index| connection.split(' ').nth(index).unwrap_or_default();
        let (arrived_at, routed) = (field(2).parse::<IpAddr>().ok(), default_interface());
        let interfaces = interfaces();
        let own = interfaces
            .iter()
            .find(|(_, address)| Some(*address) == arrived_at && !address.is_loopback());
        let chosen = own.or_else(|| {
            interfaces
                .iter()
                .find(|(name, address)| Some(name) == routed.as_ref() && address.is_ipv4())
        });
        Self {
            address: chosen.map(|(_, address)| *address).or(arrived_at),
            interface: chosen.map(|(name, _)| name.clone()),
            ssh_port: field(3).parse().ok(),
        }
    }
}

fn interfaces() -> Vec<(String, IpAddr)> {
    let addressed = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| {
        let address = interface.address?;
        let ip = address
            .as_sockaddr_in()
            .map(|v4| v4.ip().into())
            .or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))?;
        Some((interface.interface_name, ip))
    });
    addressed.collect()
}

fn default_interface() -> Option<String> {
    read_value("/proc/net/route")?.lines().find_map(|route| {
        let mut fields = route.split_whitespace();
        let interface = fields.next()?;
        (fields.next()? == "00000000").then(|| interface.to_owned())
    })
}
