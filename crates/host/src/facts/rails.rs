//! Which adapter belongs to which GPU.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::gpus::Gpu;
use super::ports::{LinkLayer, Port};
use super::sysfs;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rails {
    /// One for each GPU, in GPU order. GPUs that share an adapter repeat its name.
    pub hcas: Vec<String>,
    pub source: Source,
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

/// From NCCL's topology file, else the PCI tree. `None` where neither tells, as on a VM's flat bus.
pub fn read(root: &Path, gpus: &[Gpu], ports: &[Port]) -> Option<Rails> {
    if gpus.is_empty() {
        return None;
    }
    let from_file = topology_files(root).into_iter().find_map(|path| {
        let xml = fs::read_to_string(root.join(path.strip_prefix("/").unwrap_or(&path))).ok()?;
        let document = roxmltree::Document::parse(&xml).ok()?;
        let hcas = nearest(gpus, ports, |pci| bridges_in_file(&document, pci))?;
        Some(Rails { hcas, source: Source::TopologyFile(path) })
    });
    from_file.or_else(|| {
        let hcas = nearest(gpus, ports, |pci| bridges_in_sysfs(root, pci))?;
        Some(Rails { hcas, source: Source::PciTree })
    })
}

fn topology_files(root: &Path) -> Vec<PathBuf> {
    const KEY: &str = "NCCL_TOPO_FILE";
    const CRUSOE: &str = "etc/crusoe/nccl_topo";
    let configured = ["etc/nccl.conf", "etc/environment"].into_iter().filter_map(|file| {
        let text = sysfs::text(root.join(file))?;
        let value = text.lines().rev().find_map(|line| {
            line.trim().trim_start_matches("export ").strip_prefix(KEY)?.strip_prefix('=')
        })?;
        Some(PathBuf::from(value.trim_matches(['"', '\''])))
    });
    let shipped = sysfs::names(root.join(CRUSOE)).into_iter();
    let shipped = shipped.map(|name| Path::new("/").join(CRUSOE).join(name));
    env::var_os(KEY).map(PathBuf::from).into_iter().chain(configured).chain(shipped).collect()
}

/// The bridges above a device, outermost first.
fn bridges_in_file(document: &roxmltree::Document, pci: &str) -> Option<Vec<String>> {
    let device = document
        .descendants()
        .find(|node| node.attribute("busid").is_some_and(|id| id.eq_ignore_ascii_case(pci)))?;
    let bridges = device.ancestors().skip(1).filter_map(|node| node.attribute("busid"));
    let mut bridges: Vec<_> = bridges.map(str::to_owned).collect();
    bridges.reverse();
    Some(bridges)
}

fn bridges_in_sysfs(root: &Path, pci: &str) -> Option<Vec<String>> {
    let path = fs::canonicalize(root.join("sys/bus/pci/devices").join(pci)).ok()?;
    let parts = path.parent()?.iter().filter_map(|part| part.to_str());
    // A root complex, `pci0000:00`, has one colon: sharing it says nothing about affinity.
    Some(parts.filter(|part| part.matches(':').count() == 2).map(str::to_owned).collect())
}

/// Gives each GPU the adapter with which it shares most bridges. Among equals it prefers
/// InfiniBand, as a storage adapter may sit on the same switch, then one not yet taken. Rate and
/// state play no part: a broken port must stay on its rail.
fn nearest(
    gpus: &[Gpu],
    ports: &[Port],
    bridges: impl Fn(&str) -> Option<Vec<String>>,
) -> Option<Vec<String>> {
    let adapters: Vec<_> =
        ports.iter().filter_map(|port| Some((port, bridges(port.pci.as_deref()?)?))).collect();
    let mut hcas: Vec<String> = Vec::new();
    for gpu in gpus {
        let above = bridges(&gpu.pci)?;
        let candidates = adapters.iter().filter_map(|(port, theirs)| {
            let shared = above.iter().zip(theirs).take_while(|(a, b)| a == b).count();
            let taken = hcas.iter().filter(|name| **name == port.device).count();
            let rank = (usize::MAX - shared, port.link_layer != LinkLayer::InfiniBand, taken);
            (shared > 0).then_some((rank, port))
        });
        let (_, port) = candidates.min_by_key(|(rank, _)| *rank)?;
        hcas.push(port.device.clone());
    }
    Some(hcas)
}
