//! A host that has DeepEP: which tests it can run, and how one is started on it.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fabprov_fleet::profiles::Profile;
use fabprov_host::facts::Facts;
use fabprov_host::facts::gpus::Gpu;
use fabprov_host::facts::health::{Checkout, Generation, Login, Query, TestScript};
use fabprov_host::facts::rails::Source;

use super::settings::{Launcher, Settings};
use super::test::Test;
use crate::health::checks::deepep::{between_nodes, v2_faults};
use crate::health::probe;
use crate::logs::Workload;
use crate::rdma::fabric;
use crate::rdma::fabric::{Fabric, named, port_names};
use crate::{Code, Context, Finding, Subject, Target};

pub const FULL_NODE: usize = 8;
const DEFAULT_EXPERTS: usize = 256;
/// What each of eight ranks gets of the default. One rank can't hold them all.
const ONE_GPU_EXPERTS: usize = DEFAULT_EXPERTS / FULL_NODE;
pub const QUERY_DEADLINE: Duration = Duration::from_secs(60);

pub struct Node<'a> {
    pub target: &'a Target,
    pub profile: Option<&'a Profile>,
    /// The names of the ports that its GPUs should send through.
    pub rails: Vec<String>,
    /// DeepEP's, which ends in its commit.
    pub version: String,
    pub login: Login,
    pub checkout: Checkout,
    python: PathBuf,
}

/// One node's share of a test.
pub struct Invocation {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
}

impl<'a> Node<'a> {
    pub async fn examine(context: &'a Context<'_>, target: &'a Target) -> Result<Self, Finding> {
        let (subject, suites) = (Subject::host(&target.name), &context.settings.suites);
        if target.facts.gpus.is_empty() {
            return Err(Finding::new(Code::NO_GPU, subject, "no NVIDIA GPU is on the PCI bus"));
        }
        let query = Query::Login(suites.deepep.locations(target));
        let login: Login = (probe::ask(target, query, QUERY_DEADLINE).await)
            .map_err(|failure| Finding::of_failure(subject.clone(), "finding DeepEP", &failure))?;
        let missing =
            |evidence: &str| Finding::new(Code::DEEPEP_MISSING, subject.clone(), evidence);
        let installed =
            login.software.python.clone().ok_or_else(|| missing("it has no python3"))?;
        let installed = installed.map_err(|why| missing(&why))?;
        let python = installed.executable;
        let version = (installed.deepep)
            .ok_or_else(|| missing(&format!("deep_ep is not installed in {}", python.display())))?;
        let checkout = (login.software.checkout.clone())
            .ok_or_else(|| missing("deep_ep is installed, but its checkout was not found"))?;
        let rails = port_names(&target.facts, &suites.rdma);
        Ok(Self {
            target,
            profile: context.profile(target),
            rails,
            version,
            login,
            checkout,
            python,
        })
    }

    pub fn name(&self) -> &'a str {
        &self.target.name
    }

    pub fn subject(&self) -> Subject {
        Subject::host(self.name())
    }

    pub fn gpus(&self) -> usize {
        self.target.facts.gpus.len()
    }

    pub fn generation(&self) -> Generation {
        self.checkout.generation
    }

    /// A profile's floors are for full nodes.
    pub fn floors_profile(&self) -> Option<&'a Profile> {
        self.profile.filter(|profile| match self.generation() {
            Generation::V1 => self.gpus() == FULL_NODE,
            _ => self.gpus() == profile.gpus_of_full_node(),
        })
    }

    /// Soft-RoCE is no adapter.
    fn has_adapters(&self) -> bool {
        named(&self.target.facts, &self.rails).iter().any(|port| port.pci.is_some())
    }

    /// Whether `test` is chosen, and this host and its DeepEP have what it is a test of.
    pub fn is_due(&self, test: Test, context: &Context) -> bool {
        let (chosen, generation) = (&context.settings.suites.deepep.tests, self.generation());
        let is_chosen = |test: Test| chosen.contains(&test.choice(generation));
        if !is_chosen(test) {
            return false;
        }
        // A host that has lost its other GPUs is no one-GPU machine.
        let most_gpus = context.targets.iter().map(|target| target.facts.gpus.len()).max();
        let expected = self.profile.and_then(|profile| profile.gpus).or(most_gpus);
        let is_small = expected == Some(1) && self.gpus() == 1 && is_chosen(Test::OneGpu);
        match test {
            Test::OneGpu => self.gpus() == 1,
            // Chosen alone it is refused, as nothing would run.
            Test::LowLatencyNvlink if generation.is_v2() => chosen.len() == 1,
            Test::LowLatencyIbgda if generation.is_v2() => false,
            _ if is_small => test.uses_adapters() && self.has_adapters(),
            _ => true,
        }
    }

    /// What is known beforehand to keep `test` from running here.
    pub fn obstacles(&self, test: Test, context: &Context) -> Vec<Finding> {
        let finding = |code, why: &str| {
            Finding::new(code, self.subject(), format!("DeepEP {}: {why}", test.name()))
        };
        let (software, name) = (&self.login.software, test.script(self.generation()));
        let script = self.checkout.tests.get(name);
        if script.is_none() && !self.generation().is_v2() {
            let why = format!("{} has no tests/{name}", self.checkout.folder.display());
            let cause = "the checkout has neither V1's tests nor V2's";
            return vec![finding(Code::DEEPEP_MISSING, &why).cause(cause)];
        }
        if let Some(why) = self.unsupported(test, script) {
            let fix = "leave that test out of `tests` under [suites.deepep]";
            return vec![finding(Code::UNSUPPORTED, &why).fix(fix)];
        }
        let mut faults = v2_faults(self.name(), software);
        if !self.generation().is_v2() && test != Test::Intranode {
            faults.extend(between_nodes(self.name(), software));
            faults.retain(|fault| test.uses_adapters() || fault.code == Code::DEEPEP_NO_NVSHMEM);
        }
        if test.uses_adapters() {
            faults.extend(self.port_faults(&self.target.facts, context));
        }
        if let Some(fault) = faults.first() {
            faults.push(finding(Code::DEEPEP_SKIPPED, &format!("because of {}", fault.code.id())));
        }
        faults
    }

    /// `script` is `None` for V2.
    fn unsupported(&self, test: Test, script: Option<&TestScript>) -> Option<String> {
        let (gpus, is_v2) = (self.gpus(), self.generation().is_v2());
        if is_v2 && test.path().is_some() {
            return Some("V2 has one set of kernels, and no low-latency test".into());
        }
        let takes_experts = script.is_none_or(|script| script.takes_experts);
        let (counts, needed): (&[usize], _) = match test {
            Test::OneGpu if takes_experts => (&[1], "1"),
            Test::Internode if !is_v2 => (&[FULL_NODE], "8"),
            _ if takes_experts => (&[2, 4, FULL_NODE], "2, 4 or 8"),
            _ => (&[FULL_NODE], "8"),
        };
        if !counts.contains(&gpus) {
            return Some(format!("it needs {needed} GPUs, and the host has {gpus}"));
        }
        let needs_hopper = is_v2 || test != Test::Intranode;
        if needs_hopper && self.target.facts.gpus.iter().any(Gpu::is_before_hopper) {
            return Some("it needs Hopper GPUs or later".into());
        }
        if test.path().is_some() && script.is_some_and(|script| !script.can_disable_nvlink) {
            return Some(
                "this commit has no --disable-nvlink, so the path can't be chosen or known".into(),
            );
        }
        (test.uses_adapters() && !self.has_adapters())
            .then(|| "it needs RDMA adapters, and the host has none".into())
    }

    /// The rails that are down or missing, by `facts`. A test would wait for them for ever.
    pub fn port_faults(&self, facts: &Facts, context: &Context) -> Vec<Finding> {
        let node = fabric::Node { name: self.name(), facts, profile: self.profile };
        let mut findings = Fabric::survey(&[node], &context.settings.suites.rdma).findings;
        findings.retain(|it| [Code::RDMA_PORT_DOWN, Code::RDMA_PORT_MISSING].contains(&it.code));
        findings
    }

    /// Why this node cannot take part in an mpirun.
    pub fn lacks_launcher(&self, settings: &Settings) -> Option<Finding> {
        let software = &self.login.software;
        let has_mpirun = software.hpcx.is_some() || software.has_mpirun;
        (settings.launcher == Launcher::Mpirun && !has_mpirun).then(|| {
            let evidence = "DeepEP internode: mpirun is neither in /opt/hpcx nor on PATH";
            Finding::new(Code::MISSING_LIBRARY, self.subject(), evidence)
                .fix("install HPC-X or Open MPI, or use the default launcher")
        })
    }

    /// As number `rank` of `team`.
    pub fn invocation(
        &self,
        test: Test,
        team: &[&Node],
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
            _ => DEFAULT_EXPERTS.next_multiple_of(team.len() * self.gpus()),
        };
        if experts != DEFAULT_EXPERTS {
            argv.push(format!("--num-experts={experts}"));
        }

        let master = match team {
            [first, _, ..] => first.target.address.as_str(),
            _ => "127.0.0.1",
        };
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
            ("WORLD_SIZE", team.len().to_string()),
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
        let shares_nvlink = self.profile.is_some_and(|it| it.nvlink_domain_gpus.is_some());
        let Workload { tokens, hidden, top_k, sms } =
            Workload::published(test == Test::Internode && !shares_nvlink);
        argv.extend([
            "--test-first-only".into(),
            format!("--num-tokens={tokens}"),
            format!("--hidden={hidden}"),
            format!("--num-topk={top_k}"),
            format!("--num-sms={sms}"),
        ]);
        if test == Test::OneGpu || !self.has_adapters() {
            env.insert("EP_DISABLE_GIN".into(), "1".into());
            argv.push("--allow-hybrid-mode=0".into());
        } else if let Some(port) = named(&self.target.facts, &self.rails).first() {
            env.insert("EP_NIC_NAME".into(), port.device.clone());
        }
        if let Some(toolkit) = &self.login.software.toolkit_folder {
            env.insert("CUDA_HOME".into(), toolkit.display().to_string());
        }
    }

    /// What the login would give, spelled out: it may be older than the last `apply`, and under
    /// mpirun the ranks inherit another host's.
    fn defaults(&self) -> BTreeMap<String, String> {
        let (facts, software) = (&self.target.facts, &self.login.software);
        let mut env = self.login.variables.clone();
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
        // torch's collectives, with which the ranks find each other, go through NCCL.
        if !facts.hcas.is_empty() {
            env.entry("NCCL_IB_HCA".into()).or_insert(format!("={}", facts.hcas.join(",")));
        }
        if let Some(Source::TopologyFile(path)) = &facts.hcas_source {
            env.entry("NCCL_TOPO_FILE".into()).or_insert(path.display().to_string());
        }
        env
    }
}
