//! Steps that the tests of the `gpu-node` playbook share.

use super::{Host, Lab, Run};

/// Prints the loaded driver's version, the installed library's, and the module's for the next boot.
pub const DRIVER_VERSIONS: &str = r"echo $(grep -oE ' [0-9]{3}\.[0-9.]+ ' /proc/driver/nvidia/version) \
    $(readlink -e /usr/lib/x86_64-linux-gnu/libcuda.so.1 | sed 's/.*so\.//') \
    $(/sbin/modinfo -F version /lib/modules/*-amd64/updates/dkms/nvidia*.ko | sort -u)";

/// A PCI device's vendor, class, id and VPD.
pub type Device = [&'static str; 4];

pub const HGX_H100: [Device; 2] =
    [["0x10de", "0x030200", "0x2330", ""], ["0x10de", "0x068000", "0x22a3", ""]];
pub const HGX_B200: [Device; 2] =
    [["0x10de", "0x030200", "0x2901", ""], ["0x15b3", "0x020700", "0x1021", "SMDL=SW_MNG"]];
pub const GB200: [Device; 1] = [["0x10de", "0x030200", "0x2941", ""]];

/// A script that puts a STAND-IN with these devices in place of the PCI bus.
pub fn show_pci_bus(devices: &[Device]) -> String {
    let mut script = "#!/bin/sh\nmount -t tmpfs tmpfs /sys/bus/pci/devices\n".to_owned();
    for (slot, values) in devices.iter().enumerate() {
        let folder = format!("/sys/bus/pci/devices/0000:0{}:00.0", slot + 1);
        script += &format!("mkdir {folder}\n");
        for (name, value) in ["vendor", "class", "device", "vpd"].iter().zip(values) {
            script += &format!("echo {value} >{folder}/{name}\n");
        }
    }
    script
}

impl Host {
    /// Makes a namespace host show, at each boot, the nvidia module that DKMS has built. Its
    /// running kernel then has no modules, as on a host whose kernel was replaced since it booted.
    pub fn load_dkms_modules_at_boot(&self) {
        let show = include_str!("stand-ins/nvidia-driver/package/usr/lib/lab/load-nvidia");
        self.write("/usr/lib/lab/show-nvidia-loaded", show);
        self.write("/usr/lib/lab/load-nvidia", include_str!("runtime/load-installed-nvidia"));
        self.sh("chmod +x /usr/lib/lab/*nvidia*; find /lib/modules/$(uname -r) -maxdepth 0 -type l -delete");
    }

    /// After [`Self::load_dkms_modules_at_boot`], gives a namespace host these devices, also after
    /// reboots, and STAND-INS for systemd and for loading ib_umad.
    pub fn become_board(&self, devices: &[Device]) {
        self.write("/usr/lib/lab/hardware", show_pci_bus(devices));
        self.write("/usr/local/bin/systemctl", include_str!("../stand-ins/systemctl"));
        self.write(
            "/usr/local/sbin/modprobe",
            "#!/bin/sh\n[ \"$*\" = ib_umad ] || exec /usr/sbin/modprobe \"$@\"\nmkdir /sys/module/ib_umad\n",
        );
        self.sh("chmod +x /usr/lib/lab/hardware /usr/local/*bin/*; /usr/lib/lab/hardware
            sed -i '1a /usr/lib/lab/hardware' /usr/lib/lab/load-nvidia");
    }

    #[track_caller]
    pub fn driver_versions(&self) -> String {
        self.sh(DRIVER_VERSIONS).trim().to_owned()
    }
}

impl Lab {
    /// Has DKMS on this host replay builds that were made with the lab, instead of compiling.
    #[track_caller]
    pub fn spare_the_compiler(&self, host: &Host) {
        let url = self.url("no-compiler.tar");
        host.sh(&format!(
            "cd $(mktemp -d); /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User=root download-file {url} $PWD/debs
            tar -xf debs; dpkg --install ./*.deb"
        ));
    }

    /// The variables that point `gpu-node` at the stand-in for NVIDIA's repository.
    pub fn gpu_node_vars(&self, driver_version: &str) -> String {
        let repository = self.url("nvidia/{system}/{arch}");
        format!(
            "driver_version = '{driver_version}'\ncuda_repository = '{repository}'\ndebian_repository = ''\n"
        )
    }

    /// Converges, and checks that each host rebooted once, into a driver that is wholly of this version.
    #[track_caller]
    pub fn converge_to_driver(&self, version: &str) -> Run {
        let boots: Vec<_> = self.all_hosts().iter().map(Host::boots).collect();
        let run = self.converge();
        for (host, boots) in self.all_hosts().iter().zip(boots) {
            assert_eq!(host.boots(), boots + 1, "{run}");
            assert_eq!(host.driver_versions(), [version; 3].join(" "));
            assert_eq!(host.sh("dpkg --audit"), "");
        }
        run
    }
}
