//! A described host.

use fabprov_fleet::profiles::Profile;
use fabprov_host::facts::Facts;
use fabprov_host::facts::ports::{Port, State};
use fabprov_host::facts::rails::Role;
use fabprov_model::bench::gpu::{DriverStatus, FabricStatus};

use crate::results::{Assessment, Code, Finding, Gap, Judged, Sheet, Subject, figure};

/// What [`describe`](super::describe) starts from.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub name: &'a str,
    pub facts: &'a Facts,
    pub profile: Option<&'a Profile>,
}

/// What the inventory says of every host's fabric.
#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub ports: &'a [String],
    pub line_rate: Option<f64>,
}

#[derive(Clone)]
pub struct Node<'a> {
    pub name: &'a str,
    pub facts: &'a Facts,
    pub profile: Option<&'a Profile>,
    pub rails: Vec<Rail<'a>>,
    pub left_out: Vec<LeftOut<'a>>,
    /// Nothing shows which rail is whose.
    pub is_guessed: bool,
    /// `ports` under `[suites.rdma]` names the rails.
    pub has_chosen_ports: bool,
    /// How many GPUs it has when it is whole.
    pub expected_gpus: usize,
    /// Whether it has all its GPUs.
    pub gpu_count: Assessment,
    /// Whether it has all its rails.
    pub rail_count: Assessment,
}

#[derive(Clone, Debug)]
pub struct Rail<'a> {
    pub port: &'a Port,
    pub subject: Subject,
    /// The same on every host that is built alike, whichever of its ports are missing.
    pub index: usize,
    /// The numbers of the GPUs that send through it.
    pub gpus: Vec<usize>,
    /// What its link should run at, in Gb/s.
    pub line_rate: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct LeftOut<'a> {
    pub port: &'a Port,
    pub role: Role,
    pub reason: String,
    /// It is up, on the card of a rail, and no one has said what it is for.
    pub may_carry_jobs: bool,
}

impl<'a> Node<'a> {
    pub fn subject(&self) -> Subject {
        Subject::host(self.name)
    }

    pub fn gpu(&self, number: usize) -> Subject {
        Subject::gpu(self.name, number)
    }

    pub fn gpus(&self) -> usize {
        self.facts.gpus.len()
    }

    pub fn has_lost_a_gpu(&self) -> bool {
        self.gpus() < self.expected_gpus
    }

    pub fn ports(&self) -> impl Iterator<Item = &'a Port> + Clone {
        self.rails.iter().map(|rail| rail.port)
    }

    /// Soft-RoCE is no adapter.
    pub fn has_adapters(&self) -> bool {
        self.ports().any(|port| port.pci.is_some())
    }

    /// Whether its NVLink can reach other hosts, as on GB200. The driver may not know the GPU's name.
    pub fn spans_nvlink(&self) -> bool {
        self.profile.is_some_and(|profile| profile.nvlink_domain_gpus.is_some())
            || self.facts.gpus.iter().any(|gpu| gpu.is_on_grace() && gpu.is_blackwell_or_later())
    }

    /// A board with its own switches may report a domain too, but has no peers in it.
    pub fn nvlink_domain<'s>(&self, status: &'s DriverStatus) -> Option<&'s str> {
        let DriverStatus::Working { gpus, .. } = status else { return None };
        gpus.iter().flatten().filter(|_| self.spans_nvlink()).find_map(|gpu| match &gpu.fabric {
            Some(FabricStatus::Ready(domain)) => domain.as_deref(),
            _ => None,
        })
    }

    /// Lists each port that is no rail, with the reason. Where the rails `are_tested` with traffic, a
    /// port that may carry jobs too is not run.
    pub fn list_left_out(&self, sheet: &mut Sheet, are_tested: bool) {
        for LeftOut { port, role, reason, may_carry_jobs } in &self.left_out {
            let subject = Subject::port(self.name, &port.name());
            let check = sheet.check("other-ports", &subject);
            if *may_carry_jobs && are_tested {
                check.blocked([Finding::new(
                    Code::RDMA_PORT_SKIPPED,
                    subject,
                    "up, but not tested",
                )]);
                continue;
            }
            let role = match role {
                Role::Rail | Role::Unused => "unused",
                Role::FrontEnd => "front end",
                Role::Storage => "storage",
                Role::NvswitchManagement => "NVSwitch management",
            };
            check.not_applicable(format!("{} ({role}): {reason}", port.name()));
        }
    }

    /// The rails that are missing or down. A job would wait for them for ever.
    pub fn dead_rails(&self) -> Vec<Finding> {
        let links =
            self.rails.iter().flat_map(|rail| Assessment::of(|it| rail.judge_link(it)).findings);
        let mut findings: Vec<_> = self.rail_count.findings.iter().cloned().chain(links).collect();
        findings.retain(|it| [Code::RDMA_PORT_DOWN, Code::RDMA_PORT_MISSING].contains(&it.code));
        findings
    }
}

impl Rail<'_> {
    /// Whether it is up at its full rate.
    pub fn judge_link(&self, found: &mut Vec<Finding>) -> Judged {
        let finding = |code, evidence: &str| Finding::new(code, self.subject.clone(), evidence);
        let Port { state, physical_state, rate_gbps, .. } = self.port;
        if *state != State::Active {
            let physical = physical_state.as_deref().unwrap_or("unknown");
            let evidence = format!("its state is {state:?}, and its link's is {physical}");
            let down = finding(Code::RDMA_PORT_DOWN, &evidence);
            found.push(match state {
                State::Init => down
                    .cause("no subnet manager has configured the port")
                    .fix("start the subnet manager; in a cloud, attach the VM to a partition"),
                _ => down,
            });
            return Ok(());
        }
        let Some(line_rate) = self.line_rate else {
            let fix = "set `line_rate` under [suites.rdma]";
            found.push(finding(Code::UNSUPPORTED, "it has no rate").fix(fix));
            return Gap::not_run("it has no rate");
        };
        if let Some(rate) = rate_gbps.filter(|rate| *rate < line_rate) {
            let evidence =
                format!("the link is up at {} of {} Gb/s", figure(rate), figure(line_rate));
            found.push(finding(Code::RDMA_LINK_RATE, &evidence));
        }
        Ok(())
    }
}
