//! A host that has DeepEP, and which tests it can run.

use std::path::PathBuf;
use std::time::Duration;

use fabprov_fleet::profiles::Profile;
use fabprov_host::facts::gpus::Gpu;
use fabprov_host::facts::health::{Checkout, Generation, Login, TestScript};
use fabprov_model::bench::Outcome;

use super::settings::{Launcher, Settings};
use super::test::Test;
use crate::results::{Code, Finding, Subject};
use crate::symptoms::deepep::{between_nodes, v2_faults};
use crate::topology::Node;

pub const FULL_NODE: usize = 8;
pub const QUERY_DEADLINE: Duration = Duration::from_secs(60);

pub struct Install<'a> {
    /// Its position among the suite's hosts.
    pub host: usize,
    pub node: &'a Node<'a>,
    /// The names of the ports that its GPUs should send through.
    pub rails: Vec<String>,
    /// DeepEP's, which ends in its commit.
    pub version: String,
    pub login: Login,
    pub checkout: Checkout,
    pub python: PathBuf,
}

impl<'a> Install<'a> {
    pub fn of(
        host: usize,
        node: &'a Node<'a>,
        login: &Outcome<Login>,
    ) -> Result<Self, Box<Finding>> {
        let subject = node.subject();
        if node.gpus() == 0 {
            return Err(
                Finding::new(Code::NO_GPU, subject, "no NVIDIA GPU is on the PCI bus").into()
            );
        }
        let login = (login.clone())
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
        let rails = node.ports().map(|port| port.name()).collect();
        Ok(Self { host, node, rails, version, login, checkout, python })
    }

    pub fn name(&self) -> &'a str {
        self.node.name
    }

    pub fn subject(&self) -> Subject {
        Subject::host(self.name())
    }

    pub fn gpus(&self) -> usize {
        self.node.facts.gpus.len()
    }

    pub fn generation(&self) -> Generation {
        self.checkout.generation
    }

    /// A profile's floors are for full nodes.
    pub fn floors_profile(&self) -> Option<&'a Profile> {
        self.node.profile.filter(|profile| match self.generation() {
            Generation::V1 => self.gpus() == FULL_NODE,
            _ => self.gpus() == profile.gpus_of_full_node(),
        })
    }

    /// Whether `test` is chosen, and this host and its DeepEP have what it is a test of.
    pub fn is_due(&self, test: Test, settings: &Settings) -> bool {
        let (chosen, generation) = (&settings.tests, self.generation());
        let is_chosen = |test: Test| chosen.contains(&test.choice(generation));
        if !is_chosen(test) {
            return false;
        }
        // A host that has lost its other GPUs is no one-GPU machine.
        let is_small = self.node.expected_gpus == 1 && self.gpus() == 1 && is_chosen(Test::OneGpu);
        match test {
            Test::OneGpu => self.gpus() == 1,
            // Chosen alone it is refused, as nothing would run.
            Test::LowLatencyNvlink if generation.is_v2() => chosen.len() == 1,
            Test::LowLatencyIbgda if generation.is_v2() => false,
            _ if is_small => test.uses_adapters() && self.node.has_adapters(),
            _ => true,
        }
    }

    /// What is known beforehand to keep `test` from running here.
    pub fn obstacles(&self, test: Test) -> Vec<Finding> {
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
            faults.extend(self.node.dead_rails());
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
        if needs_hopper && self.node.facts.gpus.iter().any(Gpu::is_before_hopper) {
            return Some("it needs Hopper GPUs or later".into());
        }
        if test.path().is_some() && script.is_some_and(|script| !script.can_disable_nvlink) {
            return Some(
                "this commit has no --disable-nvlink, so the path can't be chosen or known".into(),
            );
        }
        (test.uses_adapters() && !self.node.has_adapters())
            .then(|| "it needs RDMA adapters, and the host has none".into())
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
}
