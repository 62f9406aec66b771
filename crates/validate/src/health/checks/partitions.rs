//! InfiniBand partitions. Two ports talk if they share a key's low 15 bits, and one of them is a
//! full member.

use std::collections::BTreeMap;

use fabprov_host::facts::health::Link;
use fabprov_host::facts::ports::LinkLayer;

use crate::health::Host;
use crate::{Code, Finding};

const FULL_MEMBER: u16 = 0x8000;
/// Limited membership of the default partition: every port has it, and it carries no data.
const MANAGEMENT_ONLY: u16 = 0x7fff;

pub fn check(hosts: &[Host], found: &mut Vec<Finding>) {
    let links = hosts.iter().flat_map(|host| host.links().map(move |link| (host, link)));
    let links: Vec<_> =
        links.filter(|(_, (port, _))| port.link_layer == LinkLayer::InfiniBand).collect();
    // For each partition: its members, and how many of them are full.
    let mut partitions = BTreeMap::<u16, (usize, usize)>::new();
    for (_, key) in links.iter().flat_map(|(_, (_, link))| usable(link)) {
        let (members, full) = partitions.entry(key & !FULL_MEMBER).or_default();
        *members += 1;
        *full += usize::from(key & FULL_MEMBER != 0);
    }
    let largest = partitions.iter().max_by_key(|(_, counts)| **counts);
    let size_of = |key: u16| partitions.get(&(key & !FULL_MEMBER)).map_or(0, |counts| counts.0);
    for (host, (port, link)) in &links {
        let common = largest.map_or(0, |(partition, _)| *partition);
        let (members, full) = largest.map_or((0, 0), |(_, counts)| *counts);
        let keys = Vec::from_iter(usable(link).map(|(_, key)| format!("{key:#06x}"))).join(" ");
        let (code, evidence) = match usable(link).find(|(_, key)| key & !FULL_MEMBER == common) {
            _ if link.pkeys.is_empty() => (Code::HEALTH_UNKNOWN, "its pkeys: no table".to_owned()),
            None if keys.is_empty() => {
                (Code::RDMA_PARTITION, "it is in no partition that carries data".to_owned())
            }
            None => (
                Code::RDMA_PARTITION,
                format!("it has {keys}, while {members} ports are in partition {common:#06x}"),
            ),
            Some((_, key)) if key & FULL_MEMBER == 0 && members - full > 1 => (
                Code::RDMA_PARTITION,
                format!("it is a limited member of {common:#06x}, and so are some of its peers"),
            ),
            Some((slot, key))
                if !usable(link).any(|(slot, key)| slot == 0 && size_of(key) == members)
                    && host.variable("NCCL_IB_PKEY") != Some(&slot.to_string()) =>
            {
                (Code::RDMA_PKEY_SLOT, format!("its key {key:#06x} is in slot {slot}"))
            }
            Some(_) => continue,
        };
        found.push(host.at_port(port, code, evidence));
    }
}

/// The slots whose key can carry data.
fn usable(link: &Link) -> impl Iterator<Item = (u16, u16)> {
    let keys = link.pkeys.iter().map(|(slot, key)| (*slot, *key));
    keys.filter(|(_, key)| key & !FULL_MEMBER != 0 && *key != MANAGEMENT_ONLY)
}
