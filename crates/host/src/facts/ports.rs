//! RDMA ports, from sysfs.

use std::fs;
use std::path::Path;

use fabprov_model::ports::{CLASS, MELLANOX};
pub use fabprov_model::ports::{LinkLayer, Port, State};

use super::pci::{Bus, Device};
use super::sysfs;

/// In natural order: `mlx5_2` comes before `mlx5_10`.
pub fn read(root: &Path) -> Vec<Port> {
    let mut ports = Vec::new();
    for device in sysfs::names(root.join(CLASS)) {
        let folder = root.join(CLASS).join(&device);
        for number in sysfs::names(folder.join("ports")) {
            let Ok(port) = number.parse() else { continue };
            let file = |name: &str| sysfs::text(folder.join("ports").join(&number).join(name));
            ports.push(Port {
                device: device.clone(),
                port,
                state: match file("state").as_deref().map(label) {
                    Some("DOWN") => State::Down,
                    Some("INIT") => State::Init,
                    Some("ARMED") => State::Armed,
                    Some("ACTIVE") => State::Active,
                    _ => State::Unknown,
                },
                physical_state: file("phys_state").map(|text| label(&text).to_owned()),
                rate_gbps: file("rate")
                    .and_then(|rate| rate.split(' ').next()?.parse::<f64>().ok())
                    .filter(|rate| rate.is_finite() && *rate > 0.0),
                link_layer: match file("link_layer").as_deref() {
                    Some("InfiniBand") => LinkLayer::InfiniBand,
                    Some("Ethernet") => LinkLayer::Ethernet,
                    _ => LinkLayer::Unknown,
                },
                pci: pci_address(&folder.join("device")),
                vendor_id: sysfs::hex(folder.join("device/vendor")).map(|id| id as u16),
                device_id: sysfs::hex(folder.join("device/device")).map(|id| id as u16),
                numa_node: sysfs::number(folder.join("device/numa_node")),
                firmware: sysfs::text(folder.join("fw_ver")),
            });
        }
    }
    ports.sort_by_cached_key(|port| {
        let stem = port.device.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem.to_owned(), port.device[stem.len()..].parse::<u64>().ok(), port.port)
    });
    ports
}

/// NVIDIA's network adapters that have no RDMA port, except those that are given to a guest.
pub fn idle_adapters(bus: &Bus, ports: &[Port]) -> Vec<String> {
    const NETWORK_CLASS: u32 = 0x02;
    let is_idle = |device: &&Device| {
        device.class().is_some_and(|class| class >> 16 == NETWORK_CLASS)
            && !device.folder.join("driver").read_link().is_ok_and(|it| it.ends_with("vfio-pci"))
            && !ports.iter().any(|port| port.pci.as_ref() == Some(&device.address))
    };
    bus.made_by(MELLANOX.into()).filter(is_idle).map(|device| device.address.clone()).collect()
}

/// The `ACTIVE` of `4: ACTIVE`.
fn label(text: &str) -> &str {
    text.split_once(": ").map_or(text, |(_, label)| label)
}

fn pci_address(link: &Path) -> Option<String> {
    let name = fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned();
    (name.matches(':').count() == 2).then_some(name)
}
