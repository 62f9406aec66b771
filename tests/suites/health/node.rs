//! A made-up GPU node: a tree of files that the real readers read, and what NVML and verbs would say.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fabprov_host::facts::health::{Locations, Login, Machine};
use fabprov_host::facts::stack::Stack;
use fabprov_host::facts::{Facts, Nvidia};
use fabprov_host::system::modules::parse_nvidia_params;
use fabprov_model::bench::Outcome;
use fabprov_model::bench::gpu::{
    DriverStatus, FabricStatus, GpuStatus, Nvlinks, RemappedRows, Telemetry,
};
use fabprov_validate::health::HostReadings;
use tempfile::TempDir;

pub const DRIVER: &str = "570.133.20";
pub const KERNEL: &str = "6.8.0-60-generic";
pub const TOPOLOGY: &str = "/etc/topology.xml";
pub const GPUS: usize = 4;
pub const UPTIME: u64 = 100_000;

const REPLAY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/health/replay");

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// PCI switches, NVSwitches, physical functions and nvidia-peermem.
    BareMetal,
    /// A flat bus, virtual functions, a topology file, an Ethernet adapter, and DMA-BUF.
    Vm,
}

pub struct Node {
    root: TempDir,
    kind: Kind,
    pub env: BTreeMap<String, String>,
    pub nvml: Outcome<DriverStatus>,
    pub mtu: u32,
    /// For what changes while it is watched.
    pub tamper: fn(&mut Machine),
}

/// A node once it has been read.
#[derive(Clone)]
pub struct Read {
    pub facts: Facts,
    pub machine: Outcome<Machine>,
    pub login: Outcome<Login>,
    pub nvml: Outcome<DriverStatus>,
    mtu: u32,
}

impl Node {
    /// With a system and a driver, and no devices.
    pub fn bare(kind: Kind) -> Self {
        let gpu = GpuStatus {
            vbios: Some("96.00.99.00.0d".into()),
            rows: Some(RemappedRows { corrected: 2, ..RemappedRows::default() }),
            ecc_is_on: Some(true),
            uncorrected_ecc: Some(0),
            throttle: Telemetry { samples: 3, ..Telemetry::default() },
            pcie_width: Some(16),
            best_pcie_generation: Some(5),
            pcie_replays: Some(3),
            nvlinks: Nvlinks { present: 18, active: 18, to_gpus: 0 },
            nvlink_errors: Some(0),
            fabric: Some(FabricStatus::Ready(None)),
            power_limits: Some((700, 700)),
            mig_is_on: Some(false),
            persistence_is_on: Some(true),
            ..GpuStatus::default()
        };
        let node = Self {
            root: TempDir::new().unwrap(),
            kind,
            env: [("PATH".into(), "/usr/bin".into())].into(),
            nvml: Ok(DriverStatus::Working { cuda: Some(12080), gpus: vec![Ok(gpu); GPUS] }),
            mtu: 4096,
            tamper: |_| {},
        };
        node.system();
        node.driver();
        node
    }

    pub fn new(kind: Kind) -> Self {
        let node = Self::bare(kind);
        (0..GPUS).for_each(|rail| node.rail(rail));
        match kind {
            Kind::BareMetal => {
                node.function("0000:00:1f.0", [0x10de, 0x22a3, 0x06_8000]);
                node.write("proc/812/comm", "nv-fabricmanage");
                node.fabric_manager(DRIVER);
                node.write("sys/module/nvidia_peermem/version", DRIVER);
                node.write(
                    "sys/devices/system/cpu/cpufreq/policy0/scaling_governor",
                    "performance",
                );
            }
            Kind::Vm => {
                node.function("0000:00:07.0", [0x15b3, 0x101e, 0x02_0000]);
                node.adapter("mlx5_0", "0000:00:07.0", "Ethernet", "100 Gb/sec (2X HDR)");
                let switches = (0..GPUS).map(|rail| {
                    let [gpu, nic] = [node.gpu_pci(rail), node.adapter_pci(rail)];
                    format!(
                        "<pci busid='f:f:{rail}.0'><pci busid='{gpu}'/><pci busid='{nic}'/></pci>"
                    )
                });
                node.write(TOPOLOGY, format!("<system>{}</system>", String::from_iter(switches)));
                node.write(
                    "etc/nccl.conf",
                    format!("NCCL_TOPO_FILE={TOPOLOGY}\nNCCL_IB_HCA=^mlx5_0:1"),
                );
            }
        }
        node
    }

    fn system(&self) {
        let flag = if self.kind == Kind::Vm { " hypervisor" } else { "" };
        self.write("proc/cpuinfo", format!("processor\t: 0\nflags\t\t: fpu sse2{flag} lm"));
        self.write("proc/uptime", format!("{UPTIME}.25 9000000.00"));
        // Every file of the tree is older than this boot.
        self.write("proc/stat", "cpu 1 2 3\nbtime 99999999999");
        self.write("proc/sys/kernel/osrelease", KERNEL);
        self.write("proc/self/status", "CapEff:\t0000000000000000");
        self.limits("8388608", "unlimited");
        self.write("sys/class/net/ens7/mtu", "1500");
        self.write("dev/kmsg", "5,0,0,-;Linux version 6.8.0\n SUBSYSTEM=none");
        self.log(8, &format!("mlx5_core {} ens7: Link down", self.adapter_pci(0)));
        self.log(30, &format!("mlx5_core {} ens7: Link down", self.adapter_pci(0)));
        self.write(format!("boot/vmlinuz-{KERNEL}"), "");
        self.write(format!("boot/initrd.img-{KERNEL}"), "never read, as it has booted");
    }

    fn driver(&self) {
        self.banner("Open Kernel Module for x86_64");
        self.write("proc/driver/nvidia/params", "EnableStreamMemOPs: 0\nRegistryDwords: \"\"");
        self.modules(
            KERNEL,
            DRIVER,
            &["nvidia.ko:", "nvidia-peermem.ko: ib/ib_uverbs.ko", "gdrdrv.ko:"],
        );
        self.library(DRIVER);
        self.write("sys/module/gdrdrv/version", "2.5");
        self.write("dev/gdrdrv", "");
    }

    fn rail(&self, rail: usize) {
        let (gpu, nic) = (self.gpu_pci(rail), self.adapter_pci(rail));
        let [gpu_path, nic_path] = match self.kind {
            Kind::Vm => [gpu.clone(), nic.clone()],
            Kind::BareMetal => {
                let mut path = format!("0000:00:0{rail}.0");
                // A root port may redirect: what reaches it has gone to the CPU anyway.
                self.function(&path, [0x8086, 0x352a, 0x06_0400]);
                self.config(&format!("0000:00:0{rail}.0"), 0x0d, 0x1d, 0);
                path += &format!("/0000:{rail}1:00.0");
                self.function(&path, [0x1000, 0xc030, 0x06_0400]);
                [(0, &gpu), (1, &nic)].map(|(slot, device)| {
                    let port = format!("{path}/0000:{rail}2:0{slot}.0");
                    self.function(&port, [0x1000, 0xc030, 0x06_0400]);
                    self.config(&format!("0000:{rail}2:0{slot}.0"), 0x0d, 0, 0);
                    format!("{port}/{device}")
                })
            }
        };
        self.function(&gpu_path, [0x10de, 0x2330, 0x03_0200]);
        self.write(
            format!("proc/driver/nvidia/gpus/{gpu}/information"),
            "Model: NVIDIA H100 80GB HBM3",
        );
        self.function(&nic_path, [0x15b3, 0x1021, 0x02_0700]);
        self.adapter(&format!("mlx5_{}", rail + 1), &nic, "InfiniBand", "400 Gb/sec (4X NDR)");
        // An idle GPU's link is slow, and so is the port above it.
        self.pci(&gpu, "current_link_speed", "2.5 GT/s PCIe");
        for device in [&gpu, &nic] {
            self.pci(device, "numa_node", &(rail / 2).to_string());
            self.pci(
                device,
                "iommu_group/type",
                if self.kind == Kind::Vm { "DMA" } else { "identity" },
            );
        }
        match self.kind {
            Kind::BareMetal => {
                self.pci(&format!("0000:{rail}2:00.0"), "current_link_speed", "2.5 GT/s PCIe");
                self.config(&nic, 0x01, 0, 5);
            }
            Kind::Vm => {
                self.pci(&nic, "current_link_speed", "Unknown");
                self.pci(&nic, "current_link_width", "0");
                self.pci(&gpu, "current_link_width", "1");
                self.config(&nic, 0x01, 0, 0);
            }
        }
    }

    /// `path` is the chain of bridges, ending in the function.
    pub fn function(&self, path: &str, [vendor, device, class]: [u32; 3]) {
        let (folder, address) =
            (format!("sys/devices/pci0000:00/{path}"), path.rsplit('/').next().unwrap());
        for (file, id) in [("vendor", vendor), ("device", device), ("class", class)] {
            self.write(format!("{folder}/{file}"), format!("{id:#06x}"));
        }
        self.link(self.path(folder), format!("sys/bus/pci/devices/{address}"));
        for which in ["current", "max"] {
            self.pci(address, &format!("{which}_link_speed"), "32.0 GT/s PCIe");
            self.pci(address, &format!("{which}_link_width"), "16");
        }
        self.pci(address, "aer_dev_correctable", "RxErr 2\nBadTLP 0\nTOTAL_ERR_COR 2");
        self.config(address, 0x01, 0, 2);
    }

    pub fn adapter(&self, name: &str, pci: &str, layer: &str, rate: &str) {
        let class = format!("sys/class/infiniband/{name}");
        self.link(self.path(format!("sys/bus/pci/devices/{pci}")), format!("{class}/device"));
        self.write(format!("{class}/fw_ver"), "28.43.1014");
        self.write(format!("{class}/board_id"), "MT_0000000838");
        for (file, text) in [
            ("state", "4: ACTIVE"),
            ("phys_state", "5: LinkUp"),
            ("rate", rate),
            ("link_layer", layer),
            ("lid", "0x2a"),
            ("pkeys/0", if self.kind == Kind::Vm { "0x8123" } else { "0xffff" }),
            ("pkeys/1", "0x7fff"),
            ("pkeys/2", "0x0000"),
            ("counters/link_downed", "1"),
            ("counters/symbol_error", if self.kind == Kind::Vm { "N/A (no PMA)" } else { "900" }),
        ] {
            self.port(name, file, text);
        }
    }

    pub fn gpu_pci(&self, rail: usize) -> String {
        if self.kind == Kind::Vm {
            format!("0002:00:0{rail}.0")
        } else {
            format!("0000:{rail}3:00.0")
        }
    }

    pub fn adapter_pci(&self, rail: usize) -> String {
        if self.kind == Kind::Vm {
            format!("0002:00:1{rail}.0")
        } else {
            format!("0000:{rail}4:00.0")
        }
    }

    pub fn gpu(&mut self, number: usize) -> &mut GpuStatus {
        let Ok(DriverStatus::Working { gpus, .. }) = &mut self.nvml else { panic!("NVML is down") };
        gpus[number].as_mut().unwrap()
    }

    pub fn path(&self, path: impl AsRef<str>) -> PathBuf {
        self.root.path().join(path.as_ref().trim_start_matches('/'))
    }

    pub fn write(&self, path: impl AsRef<str>, text: impl AsRef<str>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{}\n", text.as_ref())).unwrap();
    }

    pub fn link(&self, target: impl AsRef<Path>, path: impl AsRef<str>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        symlink(target, path).unwrap();
    }

    pub fn remove(&self, path: impl AsRef<str>) {
        let path = self.path(path);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }

    pub fn program(&self, path: &str, prints: &str) {
        self.link(REPLAY, path);
        self.write(format!("{path}.out"), prints);
    }

    pub fn set(&mut self, variable: &str, value: &str) {
        self.env.insert(variable.into(), value.into());
    }

    pub fn pci(&self, address: &str, file: &str, text: &str) {
        self.write(format!("sys/bus/pci/devices/{address}/{file}"), text);
    }

    pub fn port(&self, name: &str, file: &str, text: &str) {
        self.write(format!("sys/class/infiniband/{name}/ports/1/{file}"), text);
    }

    /// Power management then PCI Express in the plain list; AER then `extended` in the other.
    pub fn config(&self, address: &str, extended: u8, control: u16, read_request_code: u8) {
        let mut space = vec![0; 4096];
        space[0x34] = 0x40;
        space[0x40..0x42].copy_from_slice(&[0x01, 0x60]);
        space[0x60] = 0x10;
        space[0x69] = read_request_code << 4 | 0x09;
        space[0x100..0x104].copy_from_slice(&0x1481_0001u32.to_le_bytes());
        space[0x148..0x14c].copy_from_slice(&[extended, 0, 1, 0]);
        space[0x14e..0x150].copy_from_slice(&control.to_le_bytes());
        fs::write(self.path(format!("sys/bus/pci/devices/{address}/config")), space).unwrap();
    }

    pub fn log(&self, seconds: u64, message: &str) {
        let log = fs::read_to_string(self.path("dev/kmsg")).unwrap();
        self.write(
            "dev/kmsg",
            format!("{log}4,{},{seconds}000000,-;{message}", log.lines().count()),
        );
    }

    pub fn limits(&self, stack: &str, memlock: &str) {
        let stack = format!("Max stack size            {stack}    unlimited    bytes");
        let memlock = format!("Max locked memory         {memlock}    {memlock}    bytes");
        self.write(
            "proc/self/limits",
            format!("Limit  Soft Limit  Hard Limit  Units\n{stack}\n{memlock}"),
        );
    }

    pub fn banner(&self, flavour: &str) {
        let banner = format!("NVRM version: NVIDIA UNIX {flavour}  {DRIVER}  Release Build");
        self.write("proc/driver/nvidia/version", banner);
    }

    /// Each entry is a line of modules.dep.
    pub fn modules(&self, kernel: &str, version: &str, entries: &[&str]) {
        self.write(format!("boot/vmlinuz-{kernel}"), "");
        self.write(
            format!("lib/modules/{kernel}/modules.dep"),
            format!("other.ko:\n{}", entries.join("\n")),
        );
        for (file, _) in entries.iter().filter_map(|entry| entry.split_once(':')) {
            self.write(format!("lib/modules/{kernel}/{file}"), format!("\0version={version}\0"));
        }
    }

    pub fn library(&self, version: &str) {
        self.write(format!("usr/lib/x86_64-linux-gnu/libcuda.so.{version}"), "");
        self.link(format!("libcuda.so.{version}"), "usr/lib/x86_64-linux-gnu/libcuda.so.1");
    }

    pub fn fabric_manager(&self, version: &str) {
        self.program("usr/bin/nv-fabricmanager", &format!("Fabric Manager version is : {version}"));
    }

    pub fn read(&self) -> Read {
        let root = self.root.path();
        let params = fs::read_to_string(self.path("proc/driver/nvidia/params")).unwrap_or_default();
        let facts = Facts {
            arch: "x86_64".into(),
            kernel: fs::read_to_string(self.path("proc/sys/kernel/osrelease"))
                .unwrap()
                .trim()
                .into(),
            nvidia: Nvidia {
                driver: Stack::read(root).loaded,
                params: parse_nvidia_params(&params),
                ..Nvidia::default()
            },
            ..Facts::of_hardware(root, Path::new("/home/ada"), &self.env)
        };
        let mut machine = Machine::read(root, Duration::ZERO);
        (self.tamper)(&mut machine);
        let login = Login::read(root, Path::new("/home/ada"), &self.env, &Locations::default());
        Read {
            facts,
            machine: Ok(machine),
            login: Ok(login),
            nvml: self.nvml.clone(),
            mtu: self.mtu,
        }
    }
}

impl Read {
    /// The MTU is of the first rail. Every call to it gets through.
    pub fn readings(&self) -> HostReadings {
        let rails = self.facts.layout.rails().enumerate();
        let mtus = rails
            .map(|(index, rail)| (rail.port.clone(), Ok(if index == 0 { self.mtu } else { 4096 })));
        let call = || serde_json::from_str(r#"["other", "Connected"]"#).unwrap();
        HostReadings {
            site: Default::default(),
            machine: Some(self.machine.clone()),
            login: Some(self.login.clone()),
            driver: self.facts.nvidia.driver.is_some().then(|| self.nvml.clone()),
            mtus: Some(Ok(mtus.collect())),
            bootstrap: call(),
            rendezvous: call(),
        }
    }
}
