//! RDMA ports, from sysfs.

use std::{
    fmt::{self, Display},
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::sysfs;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub device: String,
    pub port: u8,
    pub state: State,
    /// The kernel's word: `LinkUp`, `Polling`, `Disabled`.
    pub physical_state: Option<String>,
    pub rate_gbps: Option<f64>,
    pub link_layer: LinkLayer,
    /// Absent on a software device, such as Soft-RoCE.
    pub pci: Option<String>,
    pub numa_node: Option<u32>,
    pub firmware: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Down,
    Init,
    Armed,
    Active,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    InfiniBand,
    Ethernet,
    #[default]
    Unknown,
}

impl Port {
    /// `mlx5_3`, or `mlx4_0:2` for a port other than the first.
    pub fn name(&self) -> String {
        match self.port {
            1 => self.device.clone(),
            port => format!("{}:{port}", self.device),
        }
    }

    /// Whether `name` is this port's, as `mlx5_3` or `mlx5_3:1`.
    pub fn is_named(&self, name: &str) -> bool {
        name == self.name() || name == format!("{}:{}", self.device, self.port)
    }

    pub fn folder(&self, root: &Path) -> PathBuf {
        root.join(CLASS).join(&self.device).join("ports").join(self.port.to_string())
    }
}

const CLASS: &str = "sys/class/infiniband";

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

/// The `ACTIVE` of `4: ACTIVE`.
fn label(text: &str) -> &str {
    text.split_once(": ").map_or(text, |(_, label)| label)
}

fn pci_address(link: &Path) -> Option<String> {
    let name = fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned();
    (name.matches(':').count() == 2).then_some(name)
}

impl Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", format!("{:?}", self.state).to_uppercase())?;
        if let Some(rate) = self.rate_gbps {
            write!(f, " {rate} Gb/s")?;
        }
        match self.link_layer {
            LinkLayer::Unknown => Ok(()),
            layer => write!(f, " {layer:?}"),
        }
    }
}
