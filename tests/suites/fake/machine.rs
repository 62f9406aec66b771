//! Builds the sysfs of a machine in `machines/`, which the product's own readers then read.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use fabprov_host::facts::rails::Role;
use fabprov_model::bench::gpu::{DriverStatus, FabricStatus, Nvlinks};
use serde::Deserialize;

use crate::health::node::{DRIVER, Kind, Node, Read};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suites/machines");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Design {
    /// The one that should be detected.
    pub profile: String,
    #[serde(default)]
    firmware: BTreeMap<String, String>,
    #[serde(default)]
    is_virtual: bool,
    topology_file: Option<String>,
    pub gpu: Chip,
    pub nvlink: Nvlink,
    nvlinks: Option<u32>,
    groups: Vec<Group>,
}

/// With the speeds of a healthy one, which are made up after published ones.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chip {
    id: u32,
    pub model: String,
    pub memory_pins: f64,
    pub hbm: f64,
    pub pcie: u32,
    pub host_copy: f64,
    pub gemm: f64,
    pub peer_copy: f64,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nvlink {
    Switch,
    Mesh,
    Domain,
    None,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    count: usize,
    bus: Bus,
    devices: Vec<Device>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Bus {
    /// The group's devices share a PCIe switch.
    Switch,
    /// They do, and the VM does not show it.
    Flat,
    /// Each hangs from a CPU.
    Root,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Device {
    /// The switch's port, and after a `/` that of a switch below it.
    slot: String,
    /// `gpu`, or the role of its ports.
    part: String,
    id: Option<u32>,
    layer: Option<String>,
    gbps: Option<u32>,
    ports: Option<usize>,
    cabled: Option<usize>,
    /// The repeats of the group that have it.
    only: Option<Vec<usize>>,
}

/// A GPU or a port, as it really is.
#[derive(Clone, Debug)]
pub struct Part {
    pub pci: String,
    /// `None` for a GPU.
    pub port: Option<(String, Role)>,
    /// Parts with the same number share a switch.
    pub switch: Option<usize>,
}

pub struct Machine {
    pub design: Arc<Design>,
    pub parts: Vec<Part>,
    pub node: Node,
}

/// A machine once it has been read.
#[derive(Clone)]
pub struct Host {
    pub design: Arc<Design>,
    pub parts: Vec<Part>,
    pub read: Read,
}

impl Machine {
    pub fn names() -> Vec<String> {
        let files = fs::read_dir(FOLDER).unwrap().map(|file| file.unwrap().path());
        let mut names: Vec<_> =
            files.map(|path| path.file_stem().unwrap().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    pub fn build(name: &str) -> Self {
        let design: Design =
            toml::from_str(&fs::read_to_string(format!("{FOLDER}/{name}.toml")).unwrap()).unwrap();
        let (design, node) = (Arc::new(design), Node::bare);
        let node = node(if design.is_virtual { Kind::Vm } else { Kind::BareMetal });
        let mut machine = Self { design: design.clone(), parts: Vec::new(), node };
        let repeats = design
            .groups
            .iter()
            .flat_map(|group| (0..group.count).map(move |repeat| (group, repeat)));
        for (number, (group, repeat)) in repeats.enumerate() {
            let is_there =
                |device: &&Device| device.only.as_ref().is_none_or(|only| only.contains(&repeat));
            for (position, device) in
                group.devices.iter().enumerate().filter(|(_, it)| is_there(it))
            {
                machine.add(device, group.bus, (number + 1, position), 2 * repeat / group.count);
            }
        }
        machine.finish();
        machine
    }

    fn add(
        &mut self,
        device: &Device,
        bus: Bus,
        (domain, position): (usize, usize),
        numa_node: usize,
    ) {
        let mut bridges = vec![format!("{domain:04x}:00:01.0")];
        match bus {
            Bus::Switch => {
                let mut number = 1;
                for slot in device.slot.split('/').map(|slot| slot.parse::<usize>().unwrap()) {
                    bridges.push(format!("{domain:04x}:{number:02x}:00.0"));
                    bridges.push(format!("{domain:04x}:{:02x}:{slot:02x}.0", number + 1));
                    number += 2 + 2 * slot;
                }
            }
            Bus::Root if !self.design.is_virtual => {
                bridges = vec![format!("{domain:04x}:00:{:02x}.0", position + 1)]
            }
            Bus::Root | Bus::Flat => bridges.clear(),
        }
        for depth in 1..=bridges.len() {
            self.node.function(&bridges[..depth].join("/"), [0x1000, 0xc030, 0x06_0400]);
        }
        for function in 0..device.ports.unwrap_or(1) {
            let pci = format!("{domain:04x}:{:02x}:00.{function}", 0x40 + position);
            let path = [&bridges[..], std::slice::from_ref(&pci)].concat().join("/");
            let port = if device.part == "gpu" {
                self.node.function(&path, [0x10de, self.design.gpu.id, 0x03_0200]);
                let information = format!("Model: {}", self.design.gpu.model);
                self.node.write(format!("proc/driver/nvidia/gpus/{pci}/information"), information);
                None
            } else {
                Some(self.add_port(
                    device,
                    &path,
                    &pci,
                    function < device.cabled.unwrap_or(usize::MAX),
                ))
            };
            self.node.pci(&pci, "numa_node", &numa_node.to_string());
            self.parts.push(Part { pci, port, switch: (bus != Bus::Root).then_some(domain) });
        }
    }

    fn add_port(&self, device: &Device, path: &str, pci: &str, is_cabled: bool) -> (String, Role) {
        let (node, layer, id) = (&self.node, device.layer.as_deref().unwrap(), device.id.unwrap());
        let (vendor, stem) = if id >> 8 == 0xef { (0x1d0f, "rdmap") } else { (0x15b3, "mlx5_") };
        let name =
            format!("{stem}{}", self.parts.iter().filter(|part| part.port.is_some()).count());
        node.function(
            path,
            [vendor, id, if layer == "InfiniBand" { 0x02_0700 } else { 0x02_0000 }],
        );
        node.config(pci, 0x01, 0, 5);
        node.adapter(&name, pci, layer, &format!("{} Gb/sec (4X)", device.gbps.unwrap()));
        node.port(&name, "gids/1", "::ffff:c000:201");
        node.port(&name, "gid_attrs/types/1", "RoCE v2");
        if self.design.is_virtual {
            node.remove(format!("sys/class/infiniband/{name}/ports/1/counters"));
        }
        if !is_cabled {
            node.port(&name, "state", "1: DOWN");
            return (name, Role::Unused);
        }
        (name, serde_json::from_value(device.part.clone().into()).unwrap())
    }

    fn finish(&mut self) {
        let (node, design) = (&self.node, &self.design);
        for (file, text) in &design.firmware {
            node.write(format!("sys/class/dmi/id/{file}"), text);
        }
        if let Some(path) = &design.topology_file {
            let mut switches = BTreeMap::<usize, String>::new();
            for part in &self.parts {
                if let Some(switch) = part.switch {
                    *switches.entry(switch).or_default() += &format!("<pci busid='{}'/>", part.pci);
                }
            }
            let switches = switches
                .iter()
                .map(|(number, own)| format!("<pci busid='ffff:ff:{number:02x}.0'>{own}</pci>"));
            node.write(
                path,
                format!("<system><cpu>{}</cpu></system>", String::from_iter(switches)),
            );
        }
        if design.nvlink == Nvlink::Switch && design.gpu.id < 0x2900 {
            (0..4).for_each(|number| {
                node.function(&format!("00ff:0{number}:00.0"), [0x10de, 0x22a3, 0x06_8000])
            });
            node.write("proc/812/comm", "nv-fabricmanage");
        }
        if design.nvlink == Nvlink::Domain {
            node.write("etc/nvidia-imex/nodes_config.cfg", "192.0.2.1");
            node.write("dev/nvidia-caps-imex-channels/channel0", "");
            let nodes = format!(
                "Nodes:\nNode #0   * 192.0.2.1 *  - READY  - Version: {DRIVER}\nDomain State: UP"
            );
            node.program("usr/bin/nvidia-imex-ctl", &nodes);
        }
    }

    pub fn read(&self) -> Host {
        let (mut read, design) = (self.node.read(), &self.design);
        let Ok(DriverStatus::Working { gpus, .. }) = &mut read.nvml else { unreachable!() };
        let (mut status, count) = (gpus[0].clone().unwrap(), read.facts.gpus.len());
        let whole = self.parts.iter().filter(|part| part.port.is_none()).count();
        let present = design.nvlinks.unwrap_or(18);
        status.nvlinks = match design.nvlink {
            Nvlink::None => Nvlinks::default(),
            Nvlink::Mesh => {
                let active = present * (count as u32 - 1) / (whole as u32 - 1);
                Nvlinks { present, active, to_gpus: active }
            }
            Nvlink::Switch | Nvlink::Domain => Nvlinks { present, active: present, to_gpus: 0 },
        };
        status.best_pcie_generation = Some(design.gpu.pcie);
        status.fabric =
            Some(FabricStatus::Ready((design.nvlink == Nvlink::Domain).then(|| "rack1.1".into())));
        *gpus = vec![Ok(status); count];
        Host { design: design.clone(), parts: self.parts.clone(), read }
    }

    /// Reads it while these parts are off the bus.
    pub fn read_without(&self, parts: &[&Part]) -> Host {
        let paths = parts.iter().flat_map(|part| {
            let class = part.port.iter().map(|(name, _)| format!("sys/class/infiniband/{name}"));
            class.chain([format!("sys/bus/pci/devices/{}", part.pci)])
        });
        let moves = paths
            .enumerate()
            .map(|(index, path)| (self.node.path(path), self.node.path(format!("gone{index}"))));
        let moves: Vec<_> = moves.collect();
        moves.iter().for_each(|(path, aside)| fs::rename(path, aside).unwrap());
        let host = self.read();
        moves.iter().for_each(|(path, aside)| fs::rename(aside, path).unwrap());
        host
    }

    /// Reads it while a file of one port says something else.
    pub fn read_with(&self, port: &str, file: &str, text: &str) -> Host {
        let path = self.node.path(format!("sys/class/infiniband/{port}/ports/1/{file}"));
        let before = fs::read(&path).unwrap();
        fs::write(&path, text).unwrap();
        let host = self.read();
        fs::write(&path, before).unwrap();
        host
    }
}
