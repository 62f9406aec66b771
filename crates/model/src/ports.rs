//! An RDMA port, and the changes of its error counters.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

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
    pub vendor_id: Option<u16>,
    pub device_id: Option<u16>,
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

    /// The PCI address that the functions of one card share.
    pub fn card(&self) -> Option<&str> {
        Some(self.pci.as_deref()?.rsplit_once('.')?.0)
    }

    /// AWS's adapter. It has no reliable connections, so only libfabric can drive it.
    pub fn is_efa(&self) -> bool {
        self.vendor_id == Some(AMAZON)
    }

    /// A BlueField, which as a rule serves the front end or storage.
    pub fn is_dpu(&self) -> bool {
        self.vendor_id == Some(MELLANOX) && self.device_id.is_some_and(|id| id >> 8 == 0xa2)
    }

    pub fn is_virtual_function(&self) -> bool {
        let ids = [0x1014, 0x1016, 0x1018, 0x101a, 0x101c, 0x101e, 0xa2d3];
        self.vendor_id == Some(MELLANOX) && self.device_id.is_some_and(|id| ids.contains(&id))
    }

    /// Why this kind of port never shows its link's error counters.
    pub fn hides_link_counters(&self) -> Option<&'static str> {
        match self.vendor_id {
            _ if self.pci.is_none() => Some("a software device has no link counters"),
            _ if self.is_virtual_function() => {
                Some("a virtual function does not show its link's counters")
            }
            Some(MELLANOX) | None => None,
            _ => Some("this make of adapter has no InfiniBand link counters"),
        }
    }

    pub fn folder(&self, root: &Path) -> PathBuf {
        root.join(CLASS).join(&self.device).join("ports").join(self.port.to_string())
    }
}

pub const MELLANOX: u16 = 0x15b3;
const AMAZON: u16 = 0x1d0f;

/// Where sysfs lists the adapters.
pub const CLASS: &str = "sys/class/infiniband";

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterChange {
    pub name: String,
    /// `None` for a counter that has stopped at its maximum, where no change proves nothing.
    pub rise: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub changed: Vec<CounterChange>,
    /// The link's own counters could not be read, so no change proves nothing.
    pub link_unread: bool,
}
