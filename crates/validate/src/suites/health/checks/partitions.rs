//! InfiniBand partitions. Two ports talk if they share a key's low 15 bits, and one of them is a
//! full member.

use std::collections::BTreeMap;

use fabprov_host::facts::health::Link;
use fabprov_host::facts::ports::{LinkLayer, Port, State};

use crate::results::{Assessment, Code, Finding, Gap};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    RDMA_PARTITION "rdma-partition" Failure
        "the port is active, but passes nothing to its peers"
        "attach every node to the same InfiniBand partition"
    RDMA_PKEY_SLOT "rdma-pkey-slot" Warning
        "NCCL, perftest and older NVSHMEM use slot 0 unless told otherwise"
        "set NCCL_IB_PKEY to that slot, and give it to perftest as --pkey_index"
}

pub const CHECK: Check = Check { name: "partitions", judge: Judge::Fleet(check) };

const FULL_MEMBER: u16 = 0x8000;
/// Limited membership of the default partition: every port has it, and it carries no data.
const MANAGEMENT_ONLY: u16 = 0x7fff;

fn check(hosts: &[Host]) -> Vec<Assessment> {
    let links = hosts.iter().flat_map(|host| host.readable_links());
    let links = links.filter(|(port, _)| port.link_layer == LinkLayer::InfiniBand);
    // For each partition: its members, and how many of them are full.
    let mut partitions = BTreeMap::<u16, (usize, usize)>::new();
    for (_, key) in links.flat_map(|(_, link)| usable(link)) {
        let (members, full) = partitions.entry(key & !FULL_MEMBER).or_default();
        *members += 1;
        *full += usize::from(key & FULL_MEMBER != 0);
    }
    let largest = partitions.iter().max_by_key(|(_, counts)| **counts);
    let size_of = |key: u16| partitions.get(&(key & !FULL_MEMBER)).map_or(0, |counts| counts.0);
    let fault = |link: &Link, chosen_slot: Option<&str>| {
        let common = largest.map_or(0, |(partition, _)| *partition);
        let (members, full) = largest.map_or((0, 0), |(_, counts)| *counts);
        let keys = Vec::from_iter(usable(link).map(|(_, key)| format!("{key:#06x}"))).join(" ");
        Some(match usable(link).find(|(_, key)| key & !FULL_MEMBER == common) {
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
                    && chosen_slot != Some(&slot.to_string()) =>
            {
                (Code::RDMA_PKEY_SLOT, format!("its key {key:#06x} is in slot {slot}"))
            }
            Some(_) => return None,
        })
    };
    let judge = |host: &Host, found: &mut Vec<Finding>| {
        let mut judged = Gap::not_applicable("it has no InfiniBand rail that is up");
        let is_infiniband = |port: &&Port| port.link_layer == LinkLayer::InfiniBand;
        for port in
            host.node.ports().filter(is_infiniband).filter(|port| port.state == State::Active)
        {
            let fault = fault(host.link(port)?, host.variable("NCCL_IB_PKEY")?);
            found.extend(fault.map(|(code, evidence)| host.at_port(port, code, evidence)));
            judged = Ok(());
        }
        judged
    };
    hosts.iter().map(|host| Assessment::of(|found| judge(host, found))).collect()
}

/// The slots whose key can carry data.
fn usable(link: &Link) -> impl Iterator<Item = (u16, u16)> {
    let keys = link.pkeys.iter().map(|(slot, key)| (*slot, *key));
    keys.filter(|(_, key)| key & !FULL_MEMBER != 0 && *key != MANAGEMENT_ONLY)
}
