//! The bridges above each GPU and adapter, by a topology file or by sysfs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::layout::Source;
use crate::facts::gpus::Gpu;
use crate::facts::nccl::{self, DEFAULT_TOPOLOGY};
use crate::facts::ports::Port;
use crate::facts::sysfs;

/// Where clouds' images keep a file for each instance type.
const SHIPPED: [&str; 2] = ["/etc/crusoe/nccl_topo/*.xml", "/opt/microsoft/*topo*.xml"];

pub struct Tree {
    pub source: Source,
    /// By a device's address, outermost first.
    bridges: BTreeMap<String, Vec<String>>,
}

impl Tree {
    /// A file may list only the first function of a card.
    pub fn above(&self, pci: &str) -> &[String] {
        let first_function = || self.bridges.get(&format!("{}.0", pci.rsplit_once('.')?.0));
        self.bridges.get(pci).or_else(first_function).map_or(&[], Vec::as_slice)
    }

    pub fn shared_bridges(&self, one: &str, other: &str) -> usize {
        self.above(one).iter().zip(self.above(other)).take_while(|(a, b)| a == b).count()
    }
}

/// The most trusted first. A file that lacks one of the GPUs is of another machine.
pub fn candidates(
    root: &Path,
    gpus: &[Gpu],
    ports: &[Port],
    settings: &BTreeMap<String, String>,
) -> Vec<Tree> {
    if gpus.is_empty() {
        return Vec::new();
    }
    let under_root = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let open = |path: PathBuf| TopologyFile::read(&under_root(&path), path, gpus);
    // A command that is started over SSH gets /etc/environment only where PAM is in use.
    let environment = sysfs::text(root.join("etc/environment")).unwrap_or_default();
    let environment = nccl::parse(&environment);
    let named = [settings, &environment].map(|settings| settings.get("NCCL_TOPO_FILE"));
    let named = named.into_iter().flatten().map(PathBuf::from).chain([DEFAULT_TOPOLOGY.into()]);
    let mut files: Vec<_> = named.filter_map(open).collect();

    let prefix = glob::Pattern::escape(&root.to_string_lossy());
    let found = SHIPPED.iter().flat_map(|pattern| glob::glob(&format!("{prefix}{pattern}")));
    let paths = found.flatten().flatten();
    let paths = paths.filter_map(|path| Some(Path::new("/").join(path.strip_prefix(root).ok()?)));
    let mut shipped: Vec<_> = paths.filter_map(open).filter(|file| !file.has_other_gpu).collect();
    shipped.sort_by_cached_key(|file| std::cmp::Reverse(file.fit(gpus, ports)));
    files.extend(shipped.into_iter().next());

    let trees = files.into_iter().map(TopologyFile::into_tree);
    trees.chain([from_sysfs(root, gpus, ports)]).collect()
}

struct TopologyFile {
    path: PathBuf,
    bridges: BTreeMap<String, Vec<String>>,
    /// It gives the GPUs' device id, and that is not this host's.
    has_other_gpu: bool,
}

impl TopologyFile {
    fn read(file: &Path, path: PathBuf, gpus: &[Gpu]) -> Option<Self> {
        let xml = fs::read_to_string(file).ok()?;
        let document = roxmltree::Document::parse(&xml).ok()?;
        let address = |node: roxmltree::Node| Some(node.attribute("busid")?.to_ascii_lowercase());
        let (mut bridges, mut has_other_gpu) = (BTreeMap::new(), false);
        for node in document.descendants() {
            let Some(pci) = address(node) else { continue };
            let id = node.attribute("device").map(|id| id.trim_start_matches("0x"));
            if let Some(id @ 1..) = id.and_then(|id| u16::from_str_radix(id, 16).ok()) {
                has_other_gpu |= gpus.iter().any(|gpu| gpu.pci == pci && gpu.device_id != id);
            }
            let mut above: Vec<_> = node.ancestors().skip(1).filter_map(address).collect();
            above.reverse();
            bridges.insert(pci, above);
        }
        let has_every_gpu = gpus.iter().all(|gpu| bridges.contains_key(&gpu.pci));
        has_every_gpu.then_some(Self { path, bridges, has_other_gpu })
    }

    /// Instance types may share their addresses, so the GPU's name in the file's counts first.
    fn fit(&self, gpus: &[Gpu], ports: &[Port]) -> (bool, usize) {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let chip = gpus.first().and_then(Gpu::chip);
        let names_gpu = name.split(['-', '_', '.']).any(|word| Some(word) == chip);
        let addresses = ports.iter().filter_map(|port| port.pci.as_ref());
        (names_gpu, addresses.filter(|pci| self.bridges.contains_key(*pci)).count())
    }

    fn into_tree(self) -> Tree {
        Tree { source: Source::TopologyFile(self.path), bridges: self.bridges }
    }
}

fn from_sysfs(root: &Path, gpus: &[Gpu], ports: &[Port]) -> Tree {
    let above = |pci: &String| {
        let path = fs::canonicalize(root.join("sys/bus/pci/devices").join(pci)).ok()?;
        let parts = path.parent()?.iter().filter_map(|part| part.to_str());
        // A root complex, `pci0000:00`, has one colon: sharing it says nothing about affinity.
        let bridges = parts.filter(|part| part.matches(':').count() == 2).map(str::to_owned);
        Some((pci.clone(), bridges.collect()))
    };
    let devices = gpus.iter().map(|gpu| &gpu.pci).chain(ports.iter().flat_map(|port| &port.pci));
    Tree { source: Source::PciTree, bridges: devices.filter_map(above).collect() }
}
