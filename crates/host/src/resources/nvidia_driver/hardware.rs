//! What a host's GPUs need of the driver. It is read from the PCI bus, so no driver has to be loaded.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::facts::gpus::{self, Gpu};
use crate::facts::pci::{Bus, Device};

const NVIDIA: u32 = 0x10de;
const MELLANOX: u32 = 0x15b3;
/// "Other bridge", which among NVIDIA's devices is an NVSwitch.
const NVSWITCH_CLASS: u32 = 0x0680;
/// NVIDIA's PCI ids rise with its generations.
const FIRST_TURING: u16 = 0x1e00;
const FIRST_BLACKWELL: u16 = 0x2900;
const GH200: [u16; 2] = [0x2342, 0x2348];
const GB200_AND_GB300: [u16; 2] = [0x2941, 0x31c2];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Modules {
    Open,
    Proprietary,
}

/// The services that a host's NVLink fabric needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fabric {
    None,
    /// HGX A100, H100 and H200: Fabric Manager.
    Nvswitch,
    /// HGX B200 and B300: Fabric Manager, which starts the NVLink subnet manager.
    Nvlsm,
    /// GB200 and GB300: the rack's switches run the fabric, and hosts share memory through IMEX.
    Imex,
}

impl Fabric {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Nvswitch => "nvswitch",
            Self::Nvlsm => "nvlsm",
            Self::Imex => "imex",
        }
    }
}

pub struct Hardware {
    pub fabric: Fabric,
    /// The one kind of modules that these GPUs work with, if they don't work with both.
    pub only_modules: Option<Modules>,
    pub has_rdma_adapter: bool,
}

impl Hardware {
    pub fn read(root: &Path) -> Self {
        let bus = Bus::read(root);
        let gpus = gpus::on(&bus, root);
        let needs_open =
            |gpu: &Gpu| gpu.device_id >= FIRST_BLACKWELL || GH200.contains(&gpu.device_id);
        let only_modules = if gpus.iter().any(needs_open) {
            Some(Modules::Open)
        } else {
            gpus.iter().any(|gpu| gpu.device_id < FIRST_TURING).then_some(Modules::Proprietary)
        };
        let has_rdma_adapter = bus.made_by(MELLANOX).next().is_some();
        Self { fabric: fabric(&bus, &gpus), only_modules, has_rdma_adapter }
    }
}

fn fabric(bus: &Bus, gpus: &[Gpu]) -> Fabric {
    // Blackwell's switches are not on the bus. A ConnectX manages them, and says so in its VPD.
    let manages_switches = |device: &Path| {
        let vpd = std::fs::read(device.join("vpd")).unwrap_or_default();
        memchr::memmem::find(&vpd, b"SW_MNG").is_some()
    };
    let is_switch =
        |device: &Device| device.class().is_some_and(|class| class >> 8 == NVSWITCH_CLASS);
    if gpus.iter().any(|gpu| GB200_AND_GB300.contains(&gpu.device_id)) {
        Fabric::Imex
    } else if gpus.iter().any(|gpu| gpu.device_id >= FIRST_BLACKWELL)
        && bus.made_by(MELLANOX).any(|device| manages_switches(&device.folder))
    {
        Fabric::Nvlsm
    } else if bus.made_by(NVIDIA).any(is_switch) {
        Fabric::Nvswitch
    } else {
        Fabric::None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWITCH: [&str; 4] = ["0x10de", "0x068000", "0x22a3", ""];
    const RAIL: [&str; 4] = ["0x15b3", "0x020700", "0x1021", "PN MCX75310AAS"];
    const MANAGER: [&str; 4] = ["0x15b3", "0x020700", "0x1021", "VA SMDL=SW_MNG"];

    fn read(gpu: &str, others: &[[&str; 4]]) -> (Fabric, Option<Modules>) {
        let root = tempfile::tempdir().unwrap();
        for (slot, values) in others.iter().chain(&[["0x10de", "0x030200", gpu, ""]]).enumerate() {
            let device = root.path().join(format!("sys/bus/pci/devices/0000:0{slot}:00.0"));
            std::fs::create_dir_all(&device).unwrap();
            for (name, value) in ["vendor", "class", "device", "vpd"].iter().zip(values) {
                std::fs::write(device.join(name), value).unwrap();
            }
        }
        let hardware = Hardware::read(root.path());
        assert_eq!(hardware.has_rdma_adapter, others.contains(&RAIL));
        (hardware.fabric, hardware.only_modules)
    }

    #[test]
    fn each_board_gets_the_services_and_modules_that_it_needs() {
        let open = Some(Modules::Open);
        assert_eq!(read("0x2330", &[SWITCH, RAIL]), (Fabric::Nvswitch, None), "HGX H100");
        assert_eq!(read("0x2331", &[RAIL]), (Fabric::None, None), "H100 PCIe");
        assert_eq!(read("0x2901", &[RAIL, MANAGER]), (Fabric::Nvlsm, open), "HGX B200");
        assert_eq!(read("0x2901", &[RAIL]), (Fabric::None, open), "one B200 in a VM");
        assert_eq!(read("0x2941", &[RAIL]), (Fabric::Imex, open), "GB200");
        assert_eq!(read("0x1db5", &[]), (Fabric::None, Some(Modules::Proprietary)), "V100");
    }
}
