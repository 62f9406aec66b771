//! The devices on the PCI bus. A GPU node has hundreds, so the list is read once and passed on.

use std::path::{Path, PathBuf};

use super::sysfs;

pub struct Device {
    /// As sysfs spells it: `0000:1a:00.0`.
    pub address: String,
    pub folder: PathBuf,
    vendor: Option<u32>,
}

impl Device {
    pub fn class(&self) -> Option<u32> {
        sysfs::hex(self.folder.join("class"))
    }
}

pub struct Bus(Vec<Device>);

impl Bus {
    pub fn read(root: &Path) -> Self {
        let devices = root.join("sys/bus/pci/devices");
        let device = |address: String| {
            let folder = devices.join(&address);
            Device { vendor: sysfs::hex(folder.join("vendor")), address, folder }
        };
        Self(sysfs::names(&devices).into_iter().map(device).collect())
    }

    /// In bus order.
    pub fn made_by(&self, vendor: u32) -> impl Iterator<Item = &Device> {
        self.0.iter().filter(move |device| device.vendor == Some(vendor))
    }
}
