//! The NVIDIA GPUs on the PCI bus, from sysfs and procfs: they are listed even with no driver.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::pci::{Bus, Device};
use super::sysfs;

const NVIDIA: u32 = 0x10de;
/// The base class of VGA and 3D controllers. NVSwitches and audio functions have others.
const DISPLAY_CLASS: u32 = 0x03;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// As sysfs spells it: `0000:1a:00.0`.
    pub pci: String,
    /// Known only while the driver is loaded.
    pub model: Option<String>,
    pub device_id: u16,
    pub numa_node: Option<u32>,
    pub vbios: Option<String>,
}

impl Gpu {
    /// NVIDIA's PCI ids rise with its generations.
    pub fn is_before_hopper(&self) -> bool {
        self.device_id < 0x2300
    }

    pub fn is_blackwell_or_later(&self) -> bool {
        self.device_id >= 0x2900
    }

    /// GH200, GB200 or GB300: it is joined to its CPU by NVLink, not by PCIe.
    pub fn is_on_grace(&self) -> bool {
        matches!(self.device_id, 0x2342 | 0x2348 | 0x2941 | 0x31c2)
    }

    /// As clouds write it in the names of files. It is known with no driver loaded.
    pub fn chip(&self) -> Option<&'static str> {
        Some(match self.device_id {
            0x20b0 | 0x20b2 => "a100",
            0x2330 => "h100",
            0x2335 => "h200",
            0x2901 => "b200",
            0x2941 => "gb200",
            0x3182 => "b300",
            0x31c2 => "gb300",
            _ => return None,
        })
    }
}

/// NVIDIA's devices of the class "other bridge".
pub fn count_nvswitches(bus: &Bus) -> usize {
    bus.made_by(NVIDIA).filter(|device| device.class() == Some(0x06_8000)).count()
}

/// In PCI bus order, which is how nvidia-smi numbers them.
pub fn read(root: &Path) -> Vec<Gpu> {
    on(&Bus::read(root), root)
}

pub fn on(bus: &Bus, root: &Path) -> Vec<Gpu> {
    let is_gpu = |device: &&Device| device.class().is_some_and(|it| it >> 16 == DISPLAY_CLASS);
    let describe = |Device { address, folder, .. }: &Device| {
        let information = root.join("proc/driver/nvidia/gpus").join(address).join("information");
        let information = sysfs::text(information).unwrap_or_default();
        Gpu {
            model: field(&information, "Model"),
            vbios: field(&information, "Video BIOS"),
            device_id: sysfs::hex(folder.join("device")).unwrap_or(0) as u16,
            numa_node: sysfs::number(folder.join("numa_node")),
            pci: address.clone(),
        }
    };
    bus.made_by(NVIDIA).filter(is_gpu).map(describe).collect()
}

/// The driver prints `Unknown` or `??.??` until something has opened the GPU.
fn field(information: &str, name: &str) -> Option<String> {
    let value = information.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned()).filter(|value| value != "Unknown" && !value.starts_with('?'))
}
