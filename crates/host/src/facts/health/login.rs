//! What a job gets when it is started over SSH: limits, NCCL's settings and software.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use super::{Locations, Reading, Software, under};
use crate::facts::nccl::{self, DEFAULT_TOPOLOGY};
use crate::facts::sysfs;
use crate::system::{STARTED_LOCALLY, read_value};

/// Only these leave the host: the rest of an environment may hold secrets.
const VARIABLES: [&str; 8] = [
    "NCCL_IB_DISABLE",
    "NCCL_IB_GID_INDEX",
    "NCCL_IB_HCA",
    "NCCL_IB_PKEY",
    "NCCL_SOCKET_IFNAME",
    "NCCL_TOPO_FILE",
    "NVSHMEM_HCA_LIST",
    "NVSHMEM_HCA_PE_MAPPING",
];
const CAP_IPC_LOCK: u64 = 1 << 14;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    /// The soft limits, in bytes. `None` is unlimited.
    pub memlock: Reading<Option<u64>>,
    pub stack_size: Reading<Option<u64>>,
    /// It has the capability that lifts `memlock`.
    pub may_lock_memory: bool,
    /// From the environment, else from NCCL's configuration files.
    pub variables: BTreeMap<String, String>,
    pub interfaces: Vec<String>,
    pub topology_file: Option<TopologyFile>,
    pub imex_channel_is_writable: bool,
    pub software: Software,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopologyFile {
    pub path: PathBuf,
    pub bus_ids: Reading<Vec<String>>,
}

impl Login {
    pub fn read(
        root: &Path,
        home: &Path,
        env: &BTreeMap<String, String>,
        locations: &Locations,
    ) -> Self {
        let variables = variables(root, home, env);
        let topology = variables.get("NCCL_TOPO_FILE").map(String::as_str);
        let topology =
            topology.or(under(root, DEFAULT_TOPOLOGY).exists().then_some(DEFAULT_TOPOLOGY));
        let status = read_value(root.join("proc/self/status")).unwrap_or_default();
        let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
        let capabilities = capabilities.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
        let mut channels = crate::system::files::list(root.join("dev/nvidia-caps-imex-channels"));
        channels.retain(|channel| access(channel, AccessFlags::W_OK).is_ok());
        // Root on the host itself, as in a prolog, has a right that no job has. In a container the jobs
        // have what this process has.
        let is_container = env.contains_key("KUBERNETES_SERVICE_HOST")
            || [".dockerenv", "run/.containerenv"].iter().any(|mark| root.join(mark).exists());
        let slurmd = Some(root).filter(|_| env.contains_key(STARTED_LOCALLY)).and_then(find_slurmd);
        let is_unlike_jobs = slurmd.is_some() || env.contains_key(STARTED_LOCALLY) && !is_container;
        let own = root.join("proc/self");
        Self {
            memlock: limit(slurmd.as_ref().unwrap_or(&own), "Max locked memory"),
            stack_size: limit(&own, "Max stack size"),
            may_lock_memory: !is_unlike_jobs
                && capabilities.is_some_and(|bits| bits & CAP_IPC_LOCK != 0),
            interfaces: sysfs::names(root.join("sys/class/net")),
            topology_file: topology.map(|path| TopologyFile {
                path: path.into(),
                bus_ids: bus_ids(&under(root, path)),
            }),
            imex_channel_is_writable: !channels.is_empty(),
            software: Software::read(root, home, env, locations),
            variables,
        }
    }
}

/// Jobs inherit its limits.
fn find_slurmd(root: &Path) -> Option<PathBuf> {
    let mut processes = crate::system::files::list(root.join("proc")).into_iter();
    processes.find(|process| read_value(process.join("comm")).is_some_and(|name| name == "slurmd"))
}

fn limit(process: &Path, name: &str) -> Reading<Option<u64>> {
    let table = read_value(process.join("limits")).unwrap_or_default();
    let soft = table.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    match soft.map(|soft| (soft, soft.parse())) {
        Some(("unlimited", _)) => Ok(None),
        Some((_, Ok(bytes))) => Ok(Some(bytes)),
        _ => Err(format!("{} has no `{name}`", process.join("limits").display())),
    }
}

fn variables(root: &Path, home: &Path, env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let configured = nccl::read(root, home, env);
    let value = |name: &str| {
        let value = env.get(name).cloned().or_else(|| configured.get(name).cloned())?;
        (!value.is_empty()).then(|| (name.to_owned(), value))
    };
    VARIABLES.into_iter().filter_map(value).collect()
}

fn bus_ids(file: &Path) -> Reading<Vec<String>> {
    let xml = std::fs::read_to_string(file).map_err(|why| why.to_string())?;
    let document = roxmltree::Document::parse(&xml).map_err(|why| why.to_string())?;
    let ids = document.descendants().filter_map(|node| node.attribute("busid"));
    Ok(ids.map(str::to_ascii_lowercase).collect())
}
