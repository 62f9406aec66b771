//! The PCI functions that carry GPU traffic: their links, error counts and settings.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Reading;
use crate::facts::sysfs;
use crate::system::files;

const DEVICES: &str = "sys/bus/pci/devices";

// Offsets, ids and bits, as in Linux's pci_regs.h.
const CAPABILITY_LIST: usize = 0x34;
const EXTENDED_LIST: usize = 0x100;
const EXPRESS: u8 = 0x10;
const DEVICE_CONTROL: usize = 8;
const ACS: u16 = 0x0d;
const ATS: u16 = 0x0f;
const EXTENDED_CONTROL: usize = 6;
const ACS_REDIRECTS: u16 = 0x04 | 0x08;
const ATS_ENABLED: u16 = 0x8000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PciDevice {
    /// Those above it, from the root port down.
    pub bridges: Vec<String>,
    /// `None` where it is hidden, as on a virtual function.
    pub link: Option<PcieLink>,
    pub best_link: Option<PcieLink>,
    pub corrected_errors: u64,
    pub fatal_errors: u64,
    /// Its IOMMU domain's type. `None` if the IOMMU is off.
    pub iommu: Option<Reading<String>>,
    pub settings: Reading<Settings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PcieLink {
    pub gigatransfers: f64,
    pub width: u32,
}

/// From its configuration space. `None` where it lacks the capability.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub acs_redirects: Option<bool>,
    pub ats_enabled: Option<bool>,
    pub max_read_request: Option<u32>,
}

impl PcieLink {
    fn read(device: &Path, which: &str) -> Option<Self> {
        let speed = sysfs::text(device.join(format!("{which}_link_speed")))?;
        let gigatransfers: f64 = speed.split(' ').next()?.parse().ok()?;
        // A device that does not answer reads as all ones.
        let width = sysfs::number(device.join(format!("{which}_link_width")));
        let width = width.filter(|width| (1..=32).contains(width))?;
        gigatransfers.is_normal().then_some(Self { gigatransfers, width })
    }

    /// Before line coding and headers.
    pub fn gbps(self) -> f64 {
        self.gigatransfers * f64::from(self.width)
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.gigatransfers, self.width)
    }
}

/// Those devices, and every bridge above them.
pub fn read<'a>(root: &Path, ends: impl Iterator<Item = &'a str>) -> BTreeMap<String, PciDevice> {
    let mut devices = BTreeMap::new();
    for end in ends {
        let Ok(path) = root.join(DEVICES).join(end).canonicalize() else { continue };
        // A root complex, `pci0000:00`, has one colon.
        let is_function = |folder: &&Path| files::name_of(folder).matches(':').count() == 2;
        let mut bridges = Vec::new();
        for folder in Vec::from_iter(path.ancestors().take_while(is_function)).into_iter().rev() {
            let address = files::name_of(folder);
            devices.entry(address.clone()).or_insert_with(|| device(folder, bridges.clone()));
            bridges.push(address);
        }
    }
    devices
}

fn device(folder: &Path, bridges: Vec<String>) -> PciDevice {
    let total = |file: &str| {
        let counts = sysfs::text(folder.join(file)).unwrap_or_default();
        let line = counts.lines().find(|line| line.starts_with("TOTAL_"));
        line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or(0)
    };
    let group = folder.join("iommu_group");
    let domain = || sysfs::text(group.join("type")).ok_or("kernels before 5.11 hide it".to_owned());
    let config = std::fs::read(folder.join("config")).map_err(|why| why.to_string());
    PciDevice {
        bridges,
        link: PcieLink::read(folder, "current"),
        best_link: PcieLink::read(folder, "max"),
        corrected_errors: total("aer_dev_correctable"),
        fatal_errors: total("aer_dev_fatal"),
        iommu: group.exists().then(domain),
        settings: config.and_then(|config| Settings::parse(&config)),
    }
}

impl Settings {
    fn parse(config: &[u8]) -> Reading<Self> {
        if config.len() < EXTENDED_LIST {
            return Err("only root may read PCI configuration space".into());
        }
        let word = |at: usize| Some(u16::from_le_bytes(config.get(at..at + 2)?.try_into().ok()?));
        // Both lists are bounded, as a device that is gone may show a loop.
        let pointer = |at: usize| Some(usize::from(config.get(at)? & !3)).filter(|to| *to != 0);
        let express = std::iter::successors(pointer(CAPABILITY_LIST), |at| pointer(at + 1))
            .take(48)
            .find(|at| config.get(*at) == Some(&EXPRESS));
        let extended_control = |id: u16| {
            let next =
                |at: &usize| Some(usize::from(word(at + 2)? >> 4 & !3)).filter(|to| *to != 0);
            let mut list = std::iter::successors(Some(EXTENDED_LIST), next).take(480);
            word(list.find(|at| word(*at) == Some(id))? + EXTENDED_CONTROL)
        };
        let device_control = express.and_then(|at| word(at + DEVICE_CONTROL));
        Ok(Self {
            acs_redirects: extended_control(ACS).map(|control| control & ACS_REDIRECTS != 0),
            ats_enabled: extended_control(ATS).map(|control| control & ATS_ENABLED != 0),
            max_read_request: device_control.map(|control| 128 << (control >> 12 & 7)),
        })
    }
}

/// InfiniBand controllers, except those that this host has given to a guest.
pub fn infiniband_controllers(root: &Path) -> Vec<String> {
    let is_ours = |device: &std::path::PathBuf| {
        let driver = device.join("driver").read_link().unwrap_or_default();
        sysfs::hex(device.join("class")) == Some(0x02_0700) && !driver.ends_with("vfio-pci")
    };
    let devices = files::list(root.join(DEVICES)).into_iter();
    devices.filter(is_ours).map(|device| files::name_of(&device)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_configuration_space_is_read_to_an_end() {
        let mut random = fastrand::Rng::with_seed(12);
        for round in 0..300 {
            let mut config = vec![[0, 0xff, 0x40][round % 3]; random.usize(..4100)];
            if round > 30 {
                random.fill(&mut config);
            }
            assert_eq!(Settings::parse(&config).is_ok(), config.len() >= 256);
        }
    }
}
