//! One host as a check sees it. A reading that is missing is a [`Gap`], for `?`.

use std::fmt::Display;
use std::time::Duration;

use fabprov_host::facts::Facts;
use fabprov_host::facts::gpus::Gpu;
use fabprov_host::facts::health::{Link, Login, Machine, Software};
use fabprov_host::facts::ports::{Port, State};
use fabprov_model::bench::Outcome;
use fabprov_model::bench::gpu::{DriverStatus, GpuStatus};

use super::readings::HostReadings;
use crate::remote::probe::Call;
use crate::results::{Code, Finding, Gap, Judged, Subject};
use crate::topology::Node;

pub struct Host<'a> {
    pub node: &'a Node<'a>,
    pub name: &'a str,
    pub facts: &'a Facts,
    pub read: &'a HostReadings,
    /// No other host is being checked.
    pub is_alone: bool,
    pub xid_window: Option<Duration>,
}

fn taken<'a, T>(reading: &'a Option<Outcome<T>>, what: &str) -> Result<&'a T, Gap> {
    match reading {
        Some(Ok(reading)) => Ok(reading),
        _ => Gap::not_run(format!("{what} could not be read")),
    }
}

impl<'a> Host<'a> {
    pub fn machine(&self) -> Result<&'a Machine, Gap> {
        taken(&self.read.machine, "sysfs")
    }

    pub fn login(&self) -> Result<&'a Login, Gap> {
        taken(&self.read.login, "the login")
    }

    pub fn software(&self) -> Result<&'a Software, Gap> {
        Ok(&self.login()?.software)
    }

    pub fn needs_gpus(&self) -> Judged {
        if self.facts.gpus.is_empty() { Gap::not_applicable("it has no GPU") } else { Ok(()) }
    }

    /// What NVML says of one GPU.
    pub fn status(&self, gpu: usize) -> Result<&'a GpuStatus, Gap> {
        if let DriverStatus::Working { gpus, .. } = taken(&self.read.driver, "the GPU")?
            && let Some(Ok(status)) = gpus.get(gpu)
        {
            return Ok(status);
        }
        Gap::not_run("the GPU could not be read")
    }

    /// Those that NVML could read, each with its number.
    pub fn readable_gpus(&self) -> impl Iterator<Item = (usize, &'a GpuStatus)> {
        (0..self.node.gpus()).filter_map(|gpu| Some((gpu, self.status(gpu).ok()?)))
    }

    pub fn nvlink_domain(&self) -> Option<&'a str> {
        self.node.nvlink_domain(self.read.driver.as_ref()?.as_ref().ok()?)
    }

    /// What sysfs says of a port. One that is down has failed its own check, and has nothing more to show.
    pub fn link(&self, port: &Port) -> Result<&'a Link, Gap> {
        if port.state != State::Active {
            return Gap::not_applicable("its link is down");
        }
        self.machine()?.links.get(&port.name()).map_or(Gap::not_run("the port has gone"), Ok)
    }

    /// The rails that are up, and that could be read.
    pub fn readable_links(&self) -> impl Iterator<Item = (&'a Port, &'a Link)> {
        self.node.ports().filter_map(|port| Some((port, self.link(port).ok()?)))
    }

    /// Before Hopper, DeepEP stays within a node and is built without NVSHMEM. V2 uses NCCL.
    pub fn deepep_uses_nvshmem(&self) -> Result<bool, Gap> {
        let checkout = self.software()?.checkout.as_ref();
        Ok(self.read.has_deepep()
            && !checkout.is_some_and(|checkout| checkout.generation.is_v2())
            && self.node.has_adapters()
            && !self.facts.gpus.iter().any(Gpu::is_before_hopper))
    }

    /// From the environment of a login, or NCCL's configuration files.
    pub fn variable(&self, name: &str) -> Result<Option<&'a str>, Gap> {
        Ok(self.login()?.variables.get(name).map(String::as_str))
    }

    /// Several GPUs and adapters, with no PCI switch to show which belong together.
    pub fn hides_affinity(&self) -> Result<bool, Gap> {
        let (machine, gpus) = (self.machine()?, &self.facts.gpus);
        let bridges = |pci: &String| machine.pci.get(pci).into_iter().flat_map(|it| &it.bridges);
        let adapters: Vec<_> = self.node.ports().filter_map(|port| port.pci.as_ref()).collect();
        let shared = (gpus.iter().flat_map(|gpu| bridges(&gpu.pci)))
            .any(|bridge| adapters.iter().any(|pci| bridges(pci).any(|other| other == bridge)));
        let is_on_pcie = !gpus.iter().any(Gpu::is_on_grace);
        Ok(machine.is_virtual && is_on_pcie && gpus.len() > 1 && adapters.len() > 1 && !shared)
    }

    /// Judges another host's call to this one.
    pub fn judge_call(&self, call: &Option<(String, Call)>, found: &mut Vec<Finding>) -> Judged {
        let Some((caller, call)) = call else { return Gap::not_run("no other host could call it") };
        let subject = Subject::pair(Subject::host(caller), self.node.subject());
        match call {
            Call::Connected => {}
            Call::Blocked(why) => found.push(Finding::new(Code::BOOTSTRAP_BLOCKED, subject, why)),
            Call::NoListener(why) => found.push(
                Finding::new(Code::HEALTH_UNKNOWN, subject, why)
                    .fix("see what holds the port with `ss -ltnp`, and run the suite again"),
            ),
        }
        Ok(())
    }

    pub fn finding(&self, code: Code, evidence: impl Display) -> Finding {
        Finding::new(code, self.node.subject(), evidence)
    }

    pub fn at_gpu(&self, gpu: usize, code: Code, evidence: impl Display) -> Finding {
        Finding::new(code, self.node.gpu(gpu), evidence)
    }

    pub fn at_port(&self, port: &Port, code: Code, evidence: impl Display) -> Finding {
        Finding::new(code, Subject::port(self.name, &port.name()), evidence)
    }

    pub fn unknown(&self, what: &str, why: impl Display) -> Finding {
        self.finding(Code::HEALTH_UNKNOWN, format!("{what}: {why}"))
    }
}
