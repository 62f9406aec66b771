//! All that was read from one host. Any part may have failed, and the rest is still judged.

use std::collections::BTreeMap;
use std::fmt::Display;

use fabprov_fleet::profiles::Profile;
use fabprov_host::facts::Facts;
use fabprov_host::facts::gpus::Gpu;
use fabprov_host::facts::health::{Link, Login, Machine, Software};
use fabprov_host::facts::ports::{Port, State};
use fabprov_model::bench::Outcome;
use fabprov_model::bench::gpu::{DriverStatus, GpuStatus};

use crate::rdma::fabric::{named, port_names};
use crate::{Code, Finding, Settings, Subject};

pub struct Host<'a> {
    pub name: &'a str,
    pub facts: &'a Facts,
    pub settings: &'a Settings,
    pub machine: Outcome<Machine>,
    pub login: Outcome<Login>,
    /// `None` with no GPU or no driver.
    pub driver: Option<Outcome<DriverStatus>>,
    /// By the port's name. `None` with no active port.
    pub mtus: Option<Outcome<BTreeMap<String, Outcome<u32>>>>,
}

impl Host<'_> {
    pub(super) fn profile(&self) -> Option<&Profile> {
        self.settings.profiles.of(self.facts)
    }

    /// Those that NVML could read, each with its number.
    pub(super) fn gpus(&self) -> impl Iterator<Item = (usize, &GpuStatus)> {
        let gpus = match &self.driver {
            Some(Ok(DriverStatus::Working { gpus, .. })) => gpus.as_slice(),
            _ => &[],
        };
        gpus.iter().enumerate().filter_map(|(number, gpu)| Some((number, gpu.as_ref().ok()?)))
    }

    /// The ports of the fabric, as against those for storage or management.
    pub(super) fn ports(&self) -> Vec<&Port> {
        named(self.facts, &port_names(self.facts, &self.settings.suites.rdma))
    }

    /// The fabric's ports that are up, with what sysfs says of them.
    pub(super) fn links(&self) -> impl Iterator<Item = (&Port, &Link)> {
        let active = self.ports().into_iter().filter(|port| port.state == State::Active);
        active.filter_map(|port| Some((port, self.machine.as_ref().ok()?.links.get(&port.name())?)))
    }

    /// Soft-RoCE is no adapter.
    pub(super) fn has_adapters(&self) -> bool {
        self.ports().iter().any(|port| port.pci.is_some())
    }

    pub(super) fn software(&self) -> Option<&Software> {
        self.login.as_ref().ok().map(|login| &login.software)
    }

    pub(super) fn has_deepep(&self) -> bool {
        let installed = self.software().and_then(Software::installed);
        installed.is_some_and(|installed| installed.deepep.is_some())
    }

    /// Before Hopper, DeepEP stays within a node and is built without NVSHMEM. V2 uses NCCL.
    pub(super) fn deepep_uses_nvshmem(&self) -> bool {
        let checkout = self.software().and_then(|software| software.checkout.as_ref());
        self.has_deepep()
            && !checkout.is_some_and(|checkout| checkout.generation.is_v2())
            && self.has_adapters()
            && !self.facts.gpus.iter().any(Gpu::is_before_hopper)
    }

    /// From the environment of a login, or NCCL's configuration files.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.login.as_ref().ok()?.variables.get(name).map(String::as_str)
    }

    /// Several GPUs and adapters, with no PCI switch to show which belong together.
    pub(super) fn hides_affinity(&self) -> bool {
        let Ok(machine) = &self.machine else { return false };
        let bridges = |pci: &String| machine.pci.get(pci).into_iter().flat_map(|it| &it.bridges);
        let ports = self.ports();
        let adapters: Vec<_> = ports.iter().filter_map(|port| port.pci.as_ref()).collect();
        let shared = (self.facts.gpus.iter().flat_map(|gpu| bridges(&gpu.pci)))
            .any(|bridge| adapters.iter().any(|pci| bridges(pci).any(|other| other == bridge)));
        machine.is_virtual && self.facts.gpus.len() > 1 && adapters.len() > 1 && !shared
    }

    pub(super) fn finding(&self, code: Code, evidence: impl Display) -> Finding {
        Finding::new(code, Subject::host(self.name), evidence)
    }

    pub(super) fn at_gpu(&self, gpu: usize, code: Code, evidence: impl Display) -> Finding {
        Finding::new(code, Subject::gpu(self.name, gpu), evidence)
    }

    pub(super) fn at_port(&self, port: &Port, code: Code, evidence: impl Display) -> Finding {
        Finding::new(code, Subject::port(self.name, &port.name()), evidence)
    }

    pub(super) fn unknown(&self, what: &str, why: impl Display) -> Finding {
        self.finding(Code::HEALTH_UNKNOWN, format!("{what}: {why}"))
    }
}
