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
