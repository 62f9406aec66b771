//! Over SSH: mpirun on the first host starts the ranks on all of them.

use std::sync::Arc;
use std::time::Duration;

use fabprov_protocol::{Ending, Job};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;

use super::campaign::{Campaign, Launched, Launcher};
use super::nodes::{self, Candidate, Nodes};
use super::output::Output;
use super::render::render;
use super::test::{Test, expected_gpus};
use super::watch::timed_out;
use crate::{Code, Context, Finding, Subject, Target, Validation};

const CHECK_LIMIT: Duration = Duration::from_secs(60);

struct Mpirun<'a> {
    context: &'a Context<'a>,
    test: Test,
}

/// With no hosts, the script only checks that the programs are there.
#[derive(Serialize)]
struct Script<'a> {
    test: &'a Test,
    mpirun: Option<&'a str>,
    hosts: Vec<String>,
    arguments: Vec<String>,
    ssh_options: String,
    interface: Option<&'a str>,
}

pub(crate) async fn run(context: &Context<'_>, found: &mut Validation) {
    let Some(first) = context.targets.first() else { return };
    let (settings, profile) = (context.settings, context.profile(first));
    let most = context.targets.iter().map(|target| target.facts.gpus.len()).max();
    let gpus = expected_gpus(settings, profile, most);
    let launcher = Mpirun { context, test: Test::new(&settings.suites.nccl_tests, profile, gpus) };
    let candidates = join_all(context.targets.iter().map(async |target| Candidate {
        name: target.name.clone(),
        problem: launcher.problem(target).await,
    }));
    if let Some(nodes) = nodes::choose(None, candidates.await, found) {
        Campaign { launcher: &launcher, settings, profile, gpus }.run(&nodes, found).await;
    }
    // Each host has said why it can't run the test.
    found.findings.retain(|finding| {
        (finding.code, &finding.subject) != (Code::TOO_FEW_NODES, &Subject::Fleet)
    });
}

impl Mpirun<'_> {
    async fn problem(&self, target: &Target) -> Option<Finding> {
        let finding = |code, evidence: String| {
            Some(Finding::new(code, Subject::host(&target.name), evidence))
        };
        let (has, needs) = (target.facts.gpus.len(), self.test.gpus);
        // Where the user says how many there are, it is for the test to find them.
        match has {
            _ if self.context.settings.suites.nccl_tests.gpus.is_some() => {}
            0 => return finding(Code::NO_GPU, "no NVIDIA GPU is on the PCI bus".into()),
            _ if has < needs => {
                return finding(Code::GPU_MISSING, format!("{has} of {needs} GPUs"));
            }
            _ => {}
        }
        match self.start(target, &[], CHECK_LIMIT).await {
            (_, Ok(Ending::Exited(0))) => None,
            (output, Ok(Ending::Exited(_))) => finding(Code::NCCL_TESTS_MISSING, output.last_line),
            (_, Ok(ending)) => finding(Code::NCCL_TESTS_MISSING, format!("bash {ending}")),
            (_, Err(lost)) => Some(lost),
        }
    }

    async fn start(
        &self,
        on: &Target,
        hosts: &[&Target],
        deadline: Duration,
    ) -> (Output, Result<Ending, Finding>) {
        let network = &on.facts.network;
        let shared_port = hosts.iter().all(|host| host.facts.network.ssh_port == network.ssh_port);
        let port = network.ssh_port.filter(|_| shared_port).map(|port| format!(" -p {port}"));
        // The interface is known only for the address that was detected.
        let shared_interface = hosts.iter().all(|Target { facts, address, .. }| {
            facts.network.interface == network.interface
                && facts.network.address == address.parse().ok()
        });
        let script = Script {
            test: &self.test,
            mpirun: self.context.settings.suites.nccl_tests.mpirun.as_deref(),
            hosts: hosts
                .iter()
                .map(|host| format!("{}:{}", host.address, self.test.gpus))
                .collect(),
            arguments: self.test.mpirun_arguments(hosts.len()),
            ssh_options: format!("-o BatchMode=yes{}", port.unwrap_or_default()),
            interface: network.interface.as_deref().filter(|_| shared_interface),
        };
        let argv = ["bash", "-c", &render("mpirun.sh.j2", script)];
        let output = Arc::new(Mutex::new(Output::default()));
        let sink = output.clone();
        let job = Job { merge_stderr: true, ..Job::new(argv, deadline) };
        let end = on.handle.run_job(job, move |line| sink.lock().line(line)).await;
        let lost = |error| Finding::new(Code::HOST_LOST, Subject::host(&on.name), error);
        (std::mem::take(&mut *output.lock()), end.map(|end| end.ending).map_err(lost))
    }
}

impl Launcher for Mpirun<'_> {
    async fn launch(&self, nodes: &Nodes, label: &str) -> Launched {
        let mut hosts = self.context.targets.clone();
        hosts.retain(|target| nodes.names().contains(&target.name));
        let settings = &self.context.settings.suites.nccl_tests;
        self.context.progress(hosts[0], &format!("all-reduce on {label}"));
        let (output, ending) = self.start(hosts[0], &hosts, settings.deadline.0).await;
        let failure = match ending {
            Ok(Ending::Exited(0)) => None,
            Ok(Ending::TimedOut) => Some(timed_out("mpirun", settings)),
            Ok(ending) => {
                Some(Finding::new(Code::TEST_CRASHED, Subject::Fleet, format!("mpirun {ending}")))
            }
            Err(lost) => Some(lost),
        };
        Launched { nodes: nodes.names().into(), output, failure, notes: Vec::new() }
    }
}
