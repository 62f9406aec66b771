//! The role of each port, as templates and suites see it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// `None` for a guess.
    pub source: Option<Source>,
    /// Every port of the host. The rails come first, in the order of their GPUs.
    pub ports: Vec<Placement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Inventory,
    TopologyFile(PathBuf),
    #[default]
    PciTree,
    Profile,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub port: String,
    pub role: Role,
    /// The numbers of the GPUs that send through it.
    pub gpus: Vec<usize>,
    /// Why it is no rail.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It carries the GPUs' traffic between hosts.
    Rail,
    FrontEnd,
    Storage,
    NvswitchManagement,
    /// The uncabled port of a two-port adapter.
    Unused,
}

impl Layout {
    pub fn rails(&self) -> impl Iterator<Item = &Placement> {
        self.ports.iter().filter(|placement| placement.role == Role::Rail)
    }

    /// The first rail of each GPU. Empty for a guess, or if a GPU has none.
    pub fn hcas(&self, gpus: usize) -> Vec<String> {
        let of_gpu = |gpu| Some(self.rails().find(|rail| rail.gpus.contains(&gpu))?.port.clone());
        let hcas: Option<Vec<_>> = (0..gpus).map(of_gpu).collect();
        hcas.filter(|_| self.source.is_some()).unwrap_or_default()
    }
}
