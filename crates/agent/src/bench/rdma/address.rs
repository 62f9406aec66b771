//! Chooses how a port is addressed: its LID and partition key, or its RoCE v2 GID.

use std::net::Ipv6Addr;
use std::path::Path;

use fabprov_host::facts::ports::LinkLayer;
use fabprov_host::facts::sysfs;
use fabprov_model::bench::rdma::{Address, Route, floating_lid};
use fabprov_model::error::{Error, Result};

const FULL_MEMBER: u32 = 0x8000;
/// Limited membership of the default partition: every port has it, and it carries no data.
const MANAGEMENT_ONLY: u32 = 0x7fff;

pub fn find(port: &Path, layer: LinkLayer, mtu: u32, route: Route) -> Result<Address> {
    let gid_at = |index: u8| {
        let gid: Ipv6Addr = sysfs::number(port.join(format!("gids/{index}")))?;
        // An empty slot is all zeros, or a subnet prefix alone.
        (gid.to_bits() as u64 != 0).then_some((index, gid))
    };
    let infiniband = layer == LinkLayer::InfiniBand;
    let chosen = match route.gid_index {
        Some(index) => gid_at(index),
        // Where routers join subnets, the second GID holds the LID by which the others reach it.
        None if infiniband => {
            gid_at(1).filter(|(_, gid)| floating_lid(*gid).is_some()).or(gid_at(0))
        }
        None => slots(&port.join("gids"))
            .filter(|index| {
                let kind = sysfs::text(port.join(format!("gid_attrs/types/{index}")));
                kind.as_deref() == Some("RoCE v2")
            })
            .filter_map(|index| gid_at(index.try_into().ok()?))
            .min_by_key(|(_, gid)| (gid.to_ipv4_mapped().is_none(), gid.is_unicast_link_local())),
    };
    let (gid_index, gid) = chosen.ok_or_else(|| {
        Error::new("the port has no usable GID")
            .hint("give its interface an IP address, or correct `gid_index` under [suites.rdma]")
    })?;
    if !infiniband {
        return Ok(Address { lid: None, gid, gid_index, pkey_index: 0, mtu });
    }
    let lid = sysfs::hex(port.join("lid")).filter(|lid| (1..0xc000).contains(lid));
    let lid =
        lid.ok_or_else(|| Error::new("the port has no LID").hint("start a subnet manager"))?;
    Ok(Address { lid: Some(lid as u16), gid, gid_index, pkey_index: pkey_index(port)?, mtu })
}

/// The first key of which the port is a full member, else the first that can carry data at all.
fn pkey_index(port: &Path) -> Result<u16> {
    let keys = slots(&port.join("pkeys"))
        .filter_map(|index| Some((index, sysfs::hex(port.join(format!("pkeys/{index}")))?)))
        .filter(|(_, key)| key & !FULL_MEMBER != 0 && *key != MANAGEMENT_ONLY);
    keys.min_by_key(|(_, key)| key & FULL_MEMBER == 0).map(|(index, _)| index).ok_or_else(|| {
        Error::new("the port is in no partition: its only keys are 0x0000 and 0x7fff")
            .hint("attach every node to the same InfiniBand partition")
    })
}

fn slots(table: &Path) -> impl Iterator<Item = u16> + use<> {
    let mut slots: Vec<u16> = sysfs::names(table).iter().filter_map(|n| n.parse().ok()).collect();
    slots.sort_unstable();
    slots.into_iter()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn address(layer: LinkLayer, files: &[(&str, &str)]) -> Result<Address> {
        let port = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = port.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        find(port.path(), layer, 4096, Route::default())
    }

    #[test]
    fn roce_takes_the_v2_gid_of_an_ipv4_address() {
        let ipv4 = "0000:0000:0000:0000:0000:ffff:c000:0201";
        let files = [
            ("gids/1", "fe80:0000:0000:0000:0000:00ff:fe00:0001"),
            ("gid_attrs/types/1", "RoCE v2"),
            ("gids/2", ipv4),
            ("gid_attrs/types/2", "IB/RoCE v1"),
            ("gids/11", ipv4),
            ("gid_attrs/types/11", "RoCE v2"),
        ];
        assert_eq!(address(LinkLayer::Ethernet, &files).unwrap().gid_index, 11);
        assert_eq!(address(LinkLayer::Ethernet, &files[..4]).unwrap().gid_index, 1);
        assert!(address(LinkLayer::Ethernet, &files[2..4]).is_err());
    }

    #[test]
    fn infiniband_takes_the_partition_that_carries_data() {
        let files = [
            ("gids/0", "fe80:0000:0000:0000:0000:0000:0000:0001"),
            ("lid", "0x2a"),
            ("pkeys/0", "0x7fff"),
            ("pkeys/1", "0x0000"),
            ("pkeys/2", "0x0003"),
            ("pkeys/3", "0x8005"),
        ];
        let found = address(LinkLayer::InfiniBand, &files).unwrap();
        assert_eq!((found.lid, found.pkey_index), (Some(42), 3));
        assert_eq!(address(LinkLayer::InfiniBand, &files[..5]).unwrap().pkey_index, 2);
        let routed =
            [&files[..], &[("gids/1", "fec0:0000:0a07:0002:0000:0000:0000:0001")]].concat();
        let routed = address(LinkLayer::InfiniBand, &routed).unwrap();
        assert_eq!((routed.gid_index, found.lid_of(routed), routed.lid_of(routed)), (1, 0xa07, 42));
        let unjoined = address(LinkLayer::InfiniBand, &files[..4]).unwrap_err();
        assert!(unjoined.to_string().contains("no partition"));
    }
}
