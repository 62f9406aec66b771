//! How a test is started on one host.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use fabprov_host::facts::health::Generation;

use super::install::{FULL_NODE, Install};
use super::settings::Settings;
use super::test::Test;
use crate::logs::Workload;

const DEFAULT_EXPERTS: usize = 256;
/// What each of eight ranks gets of the default. One rank can't hold them all.
const ONE_GPU_EXPERTS: usize = DEFAULT_EXPERTS / FULL_NODE;

/// One node's share of a test.
pub struct Invocation {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
}

impl Install<'_> {
    /// As number `rank` of a team of `nodes`, whose first is at the address `master`.
    pub fn invocation(
        &self,
        test: Test,
        (master, nodes): (&str, usize),
        rank: usize,
        settings: &Settings,
    ) -> Invocation {
        let text = |path: &Path| path.display().to_string();
        let script = self.checkout.folder.join("tests").join(test.script(self.generation()));
        let mut argv = vec![text(&self.python), text(&script)];
        if test == Test::LowLatencyIbgda {
            argv.push("--disable-nvlink".into());
        }
        if self.gpus() != FULL_NODE {
            argv.push(format!("--num-processes={}", self.gpus()));
        }
        let experts = match test {
            Test::OneGpu => ONE_GPU_EXPERTS,
            _ => DEFAULT_EXPERTS.next_multiple_of(nodes * self.gpus()),
        };
        if experts != DEFAULT_EXPERTS {
            argv.push(format!("--num-experts={experts}"));
        }

        let master = if nodes > 1 { master } else { "127.0.0.1" };
        let mut env = self.defaults();
        if self.generation().is_v2() {
            self.set_up_v2(test, &mut argv, &mut env);
        }
        env.extend(settings.env.clone());
        // Also on one node: a value left in the login would make it wait for a peer.
        for (name, value) in [
            (
                "MASTER_ADDR",
                master.parse::<Ipv6Addr>().map_or(master.into(), |ip| format!("[{ip}]")),
            ),
            ("MASTER_PORT", settings.port.to_string()),
            ("WORLD_SIZE", nodes.to_string()),
            ("RANK", rank.to_string()),
            ("PYTHONUNBUFFERED", "1".into()),
            // Its checks are `assert` statements, which this would turn off.
            ("PYTHONOPTIMIZE", String::new()),
        ] {
            env.insert(name.into(), value);
        }
        Invocation { argv, env, folder: self.checkout.folder.clone() }
    }

    fn set_up_v2(&self, test: Test, argv: &mut Vec<String>, env: &mut BTreeMap<String, String>) {
        // Nodes of one NVLink domain count as one. Given a number of SMs, the test does not ask
        // `ibstat` about mlx5_0, which may be absent or not of the fabric.
        let shares_nvlink = self.node.spans_nvlink();
        let Workload { tokens, hidden, top_k, sms } =
            Workload::published(test == Test::Internode && !shares_nvlink);
        argv.extend([
            "--test-first-only".into(),
            format!("--num-tokens={tokens}"),
            format!("--hidden={hidden}"),
            format!("--num-topk={top_k}"),
            format!("--num-sms={sms}"),
        ]);
        if test == Test::OneGpu || !self.node.has_adapters() {
            env.insert("EP_DISABLE_GIN".into(), "1".into());
            argv.push("--allow-hybrid-mode=0".into());
        } else if let Some(port) = self.node.ports().next() {
            env.insert("EP_NIC_NAME".into(), port.device.clone());
        }
        if let Some(toolkit) = &self.login.software.toolkit_folder {
            env.insert("CUDA_HOME".into(), toolkit.display().to_string());
        }
    }

    /// What the login would give, spelled out: it may be older than the last `apply`, and under
    /// mpirun the ranks inherit another host's.
    fn defaults(&self) -> BTreeMap<String, String> {
        // torch's collectives, with which the ranks find each other, go through NCCL.
        let (mut env, software) = (self.node.nccl_env(), &self.login.software);
        env.extend(self.login.variables.clone());
        // V2 refuses to start if torch has loaded another NCCL than its own, such as HPC-X's.
        let own = match self.generation() {
            Generation::V1 => software.nvshmem().map(|nvshmem| &nvshmem.folder),
            _ => software.nccl().map(|nccl| &nccl.folder),
        };
        let own = own.map(|folder| folder.join("lib").display().to_string());
        let folders = own.iter().chain(&software.library_path).flat_map(|path| path.split(':'));
        // An empty entry would mean the current folder.
        let folders: Vec<_> = folders.filter(|folder| !folder.is_empty()).collect();
        if !folders.is_empty() {
            env.insert("LD_LIBRARY_PATH".into(), folders.join(":"));
        }
        env
    }
}
