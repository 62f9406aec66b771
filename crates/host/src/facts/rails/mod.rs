//! What each RDMA port is for, and which GPUs it serves, as far as one host can tell by itself.

mod assign;
mod layout;
mod roles;
mod tree;

use std::collections::BTreeMap;
use std::path::Path;

pub use assign::by_numa_node;
pub use layout::{Layout, Placement, Role, Source};
use tree::Tree;

use super::gpus::Gpu;
use super::ports::Port;

/// From NCCL's topology file, else the PCI tree. Where neither tells, as on a VM's flat bus, the
/// layout is a guess and has no source. `nccl` is the host's own settings.
pub fn read(root: &Path, gpus: &[Gpu], ports: &[Port], nccl: &BTreeMap<String, String>) -> Layout {
    let trees = tree::candidates(root, gpus, ports, nccl).into_iter();
    let mut layouts = trees.filter_map(|tree: Tree| roles::from_tree(gpus, ports, &tree));
    layouts.next().unwrap_or_else(|| roles::guess(gpus, ports))
}
