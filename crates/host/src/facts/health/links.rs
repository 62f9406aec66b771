//! What sysfs says of an RDMA port beyond its state and rate: its addresses and its counters.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::facts::counters::CounterChange;
use crate::facts::ports::{LinkLayer, Port};
use crate::facts::{counters, ports, sysfs};

/// The bytes that each port has sent. A port with no such counter is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic(pub BTreeMap<String, u64>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Link {
    pub board: Option<String>,
    pub lid: Option<u32>,
    /// By slot. Empty on Ethernet.
    pub pkeys: BTreeMap<u16, u16>,
    /// The slots that are in use. Empty on InfiniBand.
    pub gids: BTreeMap<u16, Gid>,
    /// The error counters, since they were last cleared.
    pub errors: BTreeMap<String, u64>,
    /// What they did while they were watched.
    pub changes: Vec<CounterChange>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gid {
    pub address: Ipv6Addr,
    pub is_roce_v2: bool,
}

/// Each port has a thread: a counter is a question to the adapter's firmware.
pub fn read(root: &Path, ports: &[Port], watch: Duration) -> BTreeMap<String, Link> {
    std::thread::scope(|scope| {
        let start = |port| scope.spawn(move || (Port::name(port), link(root, port, watch)));
        let threads: Vec<_> = ports.iter().map(start).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

fn link(root: &Path, port: &Port, watch: Duration) -> Link {
    let folder = port.folder(root);
    let before = counters::read(&folder);
    std::thread::sleep(watch);
    let after = counters::read(&folder);
    let slots = |table: &str, layer| {
        let names = (port.link_layer == layer).then(|| sysfs::names(folder.join(table)));
        names.into_iter().flatten().filter_map(|name| name.parse::<u16>().ok())
    };
    let pkey = |slot| Some((slot, sysfs::hex(folder.join(format!("pkeys/{slot}")))? as u16));
    let gid = |slot| {
        // An unused slot has no type.
        let kind = sysfs::text(folder.join(format!("gid_attrs/types/{slot}")))?;
        let address = sysfs::number(folder.join(format!("gids/{slot}")))?;
        Some((slot, Gid { address, is_roce_v2: kind == "RoCE v2" }))
    };
    Link {
        board: sysfs::text(root.join("sys/class/infiniband").join(&port.device).join("board_id")),
        lid: sysfs::hex(folder.join("lid")),
        pkeys: slots("pkeys", LinkLayer::InfiniBand).filter_map(pkey).collect(),
        gids: slots("gids", LinkLayer::Ethernet).filter_map(gid).collect(),
        changes: counters::changes(&before, &after).changed,
        errors: after.into_iter().map(|(name, count)| (name.to_owned(), count)).collect(),
    }
}

pub fn traffic(root: &Path) -> Traffic {
    let sent = |port: &Port| {
        // It counts four-byte words, whatever the link's width.
        let words: u64 = sysfs::number(port.folder(root).join("counters/port_xmit_data"))?;
        Some((port.name(), words.saturating_mul(4)))
    };
    Traffic(ports::read(root).iter().filter_map(sent).collect())
}
