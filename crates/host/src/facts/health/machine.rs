//! What is the same for every account on a host, though only root can read all of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Imex, KernelLog, Link, PciDevice, Reading, imex, links, pci, under};
use crate::facts::pci::Bus;
use crate::facts::stack::Stack;
use crate::facts::{gpus, ports, sysfs};
use crate::system::modules::{Config, Options};
use crate::system::text::TextFile;
use crate::system::{files, initrd, modules, read_value};

/// What hypervisors call their machines. Only Arm needs this: its CPUs have no flag that tells.
const VIRTUAL_PRODUCTS: [&str; 6] =
    ["QEMU", "KVM", "cloud-hypervisor", "Virtual Machine", "VMware", "Google Compute Engine"];
/// Where NCCL looks for a peer-memory module.
const PEER_MEMORY: [&str; 3] = [
    "sys/module/nvidia_peermem/version",
    "sys/kernel/mm/memory_peers/nv_mem/version",
    "sys/kernel/mm/memory_peers/nv_mem_nc/version",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub is_virtual: bool,
    /// The host's processes and devices are then out of sight.
    pub is_container: bool,
    pub uptime_seconds: f64,
    pub stack: Stack,
    /// What modprobe.d would give the nvidia module.
    pub configured: Options,
    pub peermem_loaded: bool,
    pub gdrdrv_has_node: bool,
    /// gdrdrv's source is registered with DKMS, so someone means to have it.
    pub gdrdrv_source: bool,
    pub nvswitches: usize,
    pub fabric_manager_runs: bool,
    /// Their PCI addresses, whether or not a driver has taken them.
    pub infiniband_controllers: Vec<String>,
    /// GPUs, adapters and the bridges above them, by address.
    pub pci: BTreeMap<String, PciDevice>,
    /// By the port's name.
    pub links: BTreeMap<String, Link>,
    /// How many CPU frequency policies have each governor.
    pub governors: BTreeMap<String, usize>,
    pub kernel_log: Reading<KernelLog>,
    /// `None` if this boot has proved the next one's image. Inside, why it would not boot.
    pub initramfs: Option<Reading<Option<String>>>,
    /// `None` where no IMEX domain is configured.
    pub imex: Option<Reading<Imex>>,
}

impl Machine {
    pub fn read(root: &Path, watch: Duration) -> Self {
        let bus = Bus::read(root);
        let (gpus, ports) = (gpus::on(&bus, root), ports::read(root));
        std::thread::scope(|scope| {
            let links = scope.spawn(|| links::read(root, &ports, watch));
            let devices = gpus.iter().map(|gpu| gpu.pci.as_str());
            let devices = devices.chain(ports.iter().filter_map(|port| port.pci.as_deref()));
            let (stack, exists) = (Stack::read(root), |path: &str| root.join(path).exists());
            let nvswitches = gpus::count_nvswitches(&bus);
            Self {
                is_virtual: is_virtual(root),
                is_container: is_container(root),
                uptime_seconds: uptime(root).unwrap_or_default().as_secs_f64(),
                configured: modprobe_config(root).effective("nvidia"),
                peermem_loaded: PEER_MEMORY.into_iter().any(exists),
                gdrdrv_has_node: exists("dev/gdrdrv"),
                gdrdrv_source: exists("var/lib/dkms/gdrdrv"),
                fabric_manager_runs: !gpus.is_empty() && fabric_manager_runs(root),
                nvswitches,
                infiniband_controllers: pci::infiniband_controllers(root),
                pci: pci::read(root, devices),
                governors: governors(root),
                kernel_log: KernelLog::read(root, &ports),
                initramfs: unproved_initramfs(root, &stack),
                imex: imex::read(root),
                stack,
                links: links.join().unwrap_or_default(),
            }
        })
    }
}

pub(super) fn uptime(root: &Path) -> Option<Duration> {
    let seconds = sysfs::text(root.join("proc/uptime"))?.split(' ').next()?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

pub(super) fn is_container(root: &Path) -> bool {
    let marks = [".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io"];
    marks.into_iter().any(|mark| root.join(mark).exists())
}

fn is_virtual(root: &Path) -> bool {
    // The whole file takes a second to make on some large machines.
    let mut first_cpu = String::new();
    let _ = File::open(root.join("proc/cpuinfo"))
        .and_then(|file| file.take(4096).read_to_string(&mut first_cpu));
    match first_cpu.lines().find(|line| line.starts_with("flags")) {
        Some(flags) => flags.split_whitespace().any(|flag| flag == "hypervisor"),
        None => ["sys_vendor", "product_name"]
            .iter()
            .filter_map(|name| sysfs::text(root.join("sys/class/dmi/id").join(name)))
            .any(|name| VIRTUAL_PRODUCTS.iter().any(|product| name.contains(product))),
    }
}

fn modprobe_config(root: &Path) -> Config {
    Config::new(modules::CONFIG_FOLDERS.iter().flat_map(|folder| {
        sysfs::names(under(root, folder)).into_iter().map(move |name| {
            let path = Path::new(folder).join(name);
            TextFile { content: read_value(under(root, &path)), path }
        })
    }))
}

pub(super) fn fabric_manager_runs(root: &Path) -> bool {
    // The kernel keeps 15 characters of a name.
    let name = "nv-fabricmanage";
    let processes = files::list(root.join("proc")).into_iter();
    processes
        .filter(|process| files::name_of(process).parse::<u32>().is_ok())
        .any(|process| sysfs::text(process.join("comm")).as_deref() == Some(name))
}

fn governors(root: &Path) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for policy in files::list(root.join("sys/devices/system/cpu/cpufreq")) {
        if let Some(governor) = sysfs::text(policy.join("scaling_governor")) {
            *counts.entry(governor).or_default() += 1;
        }
    }
    counts
}

/// Reading an image takes up to a second, so one that the host has booted from is left alone.
fn unproved_initramfs(root: &Path, stack: &Stack) -> Option<Reading<Option<String>>> {
    let kernel = &stack.next.as_ref()?.kernel;
    let names = [format!("initrd.img-{kernel}"), format!("initramfs-{kernel}.img")];
    let image = names.iter().map(|name| root.join("boot").join(name)).find(|path| path.exists())?;
    let statistics = read_value(root.join("proc/stat")).unwrap_or_default();
    let booted = statistics.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok());
    let is_running = stack.running.as_ref().is_some_and(|running| running.kernel == *kernel);
    if is_running && image.metadata().ok()?.mtime() < booted.unwrap_or(0) {
        return None;
    }
    let name = files::name_of(&image);
    Some(match File::open(&image) {
        Ok(_) => Ok(initrd::read(&image)
            .map(|contents| contents.configs)
            .err()
            .map(|why| format!("{name}: {why}"))),
        Err(why) => Err(format!("{name}: {why}")),
    })
}
