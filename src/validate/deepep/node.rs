//! A host that has DeepEP: which tests it can run, and how one is started on it.

use std::{
    collections::BTreeMap,
    net::Ipv6Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    settings::{Launcher, Settings},
    test::Test,
};
use crate::{
    facts::{
        Facts,
        gpus::Gpu,
        health::{Checkout, Login, Query},
        rails::Source,
    },
    profiles::Profile,
    validate::{
        Code, Context, Finding, Subject, Target,
        health::{checks::deepep::between_nodes, probe},
        rdma::fabric::{self, Fabric, port_names},
    },
};

pub const FULL_NODE: usize = 8;
const DEFAULT_EXPERTS: usize = 256;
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

    /// What is known beforehand to keep `test` from running here.
    pub fn obstacles(&self, test: Test, context: &Context) -> Vec<Finding> {
        let finding = |code, why: &str| {
            Finding::new(code, self.subject(), format!("DeepEP {}: {why}", test.name()))
        };
        let unsupported = |why: &str| {
            let fix = "leave that test out of `tests` under [suites.deepep]";
            vec![finding(Code::UNSUPPORTED, why).fix(fix)]
        };
        let Some(script) = self.checkout.tests.get(test.script()) else {
            let why = format!("{} has no tests/{}", self.checkout.folder.display(), test.script());
            let cause = "DeepEP V2 has moved or dropped the three tests";
            return vec![finding(Code::DEEPEP_MISSING, &why).cause(cause)];
        };
        let gpus = self.gpus();
        let may_be_smaller = test != Test::Internode && script.takes_experts;
        if gpus != FULL_NODE && !(may_be_smaller && [2, 4].contains(&gpus)) {
            let needed = if may_be_smaller { "2, 4 or 8" } else { "8" };
            return unsupported(&format!("it needs {needed} GPUs, and the host has {gpus}"));
        }
        if test == Test::Intranode {
            return Vec::new();
        }
        if self.target.facts.gpus.iter().any(Gpu::is_before_hopper) {
            return unsupported("it needs Hopper GPUs or later");
        }
        if test != Test::Internode && !script.can_disable_nvlink {
            let why = "this commit has no --disable-nvlink, so the path can't be chosen or known";
            return unsupported(why);
        }
        let mut faults = Vec::from_iter(between_nodes(self.name(), &self.login.software));
        if test.uses_adapters() {
            let is_adapter = |name: &String| {
                let mut ports = self.target.facts.ports.iter();
                ports.any(|port| port.is_named(name) && port.pci.is_some())
            };
            if !self.rails.iter().any(is_adapter) {
                return unsupported("it needs RDMA adapters, and the host has none");
            }
            faults.extend(self.port_faults(&self.target.facts, context));
        } else {
            faults.retain(|fault| fault.code == Code::DEEPEP_NO_NVSHMEM);
        }
        if let Some(fault) = faults.first() {
            faults.push(finding(Code::DEEPEP_SKIPPED, &format!("because of {}", fault.code.id())));
        }
        faults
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
        let script = self.checkout.folder.join("tests").join(test.script());
        let mut argv = vec![text(&self.python), text(&script)];
        if test == Test::LowLatencyIbgda {
            argv.push("--disable-nvlink".into());
        }
        if self.gpus() != FULL_NODE {
            argv.push(format!("--num-processes={}", self.gpus()));
        }
        let experts = DEFAULT_EXPERTS.next_multiple_of(team.len() * self.gpus());
        if experts != DEFAULT_EXPERTS {
            argv.push(format!("--num-experts={experts}"));
        }

        let master = match team {
            [first, _, ..] => first.target.address.as_str(),
            _ => "127.0.0.1",
        };
        let mut env = self.defaults();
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
        ] {
            env.insert(name.into(), value);
        }
        Invocation { argv, env, folder: self.checkout.folder.clone() }
    }

    /// What the login would give, spelled out: it may be older than the last `apply`, and under
    /// mpirun the ranks inherit another host's.
    fn defaults(&self) -> BTreeMap<String, String> {
        let (facts, software) = (&self.target.facts, &self.login.software);
        let mut env = self.login.variables.clone();
        let nvshmem = software.nvshmem().map(|it| it.folder.join("lib").display().to_string());
        let folders = nvshmem.iter().chain(&software.library_path).flat_map(|path| path.split(':'));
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
