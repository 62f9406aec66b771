//! Over SSH: mpirun on the first host starts the ranks on all of them.

use std::sync::Arc;
use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_model::stat::mode;
use fabprov_protocol::{Ending, Job};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::campaign;
use super::job::Expected;
use super::launcher::{Launched, Launcher};
use super::nodes::{self, Candidate};
use super::output::Output;
use super::readings::Readings;
use super::settings::{Settings, Setup};
use super::test::{Test, expected_gpus};
use super::watch::timed_out;
use crate::remote::mpirun;
use crate::results::{Code, Finding, Subject};
use crate::suite::Context;
use crate::topology::Node;
use fabprov_fleet::schedulers::Nodes;

const CHECK_LIMIT: Duration = Duration::from_secs(60);

struct Mpirun<'a> {
    context: &'a Context<'a>,
    settings: &'a Settings,
    test: Test,
}

pub async fn measure(context: &Context<'_>, setup: Setup<'_>, readings: &mut Readings) {
    let nodes = &context.scene.nodes;
    let Some(first) = nodes.first() else { return };
    let gpus =
        expected_gpus(setup, first.profile, mode(nodes.iter().map(|node| node.expected_gpus)));
    // mpirun gives every rank the same variables, so each host keeps those in which hosts differ.
    let mut env = first.nccl_env();
    for theirs in nodes.iter().map(|node| node.nccl_env()) {
        env.retain(|name, value| theirs.get(name) == Some(value));
    }
    let launcher =
        Mpirun { context, settings: setup.suite, test: Test::with_env(setup.suite, env, gpus) };
    let candidates = join_all(context.hosts().map(async |(node, target)| Candidate {
        name: target.name.clone(),
        problem: launcher.problem(node, target).await,
    }));
    let chosen = nodes::choose(None, candidates.await, &mut readings.survey);
    // Each host has said why it can't run the test.
    readings.survey.problems.retain(|finding| finding.code != Code::TOO_FEW_NODES);
    if let Some(chosen) = chosen {
        campaign::run(
            &launcher,
            Expected { setup, profile: first.profile, gpus },
            &chosen,
            readings,
        )
        .await;
    }
}

impl Mpirun<'_> {
    async fn problem(&self, node: &Node<'_>, target: &Target) -> Option<Finding> {
        let finding = |code, evidence: String| Some(Finding::new(code, node.subject(), evidence));
        let (has, needs) = (node.gpus(), self.test.gpus);
        // Where the user says how many there are, it is for the test to find them.
        match has {
            _ if self.settings.gpus.is_some() => {}
            0 => return finding(Code::NO_GPU, "no NVIDIA GPU is on the PCI bus".into()),
            _ if has < needs => {
                return finding(Code::GPU_MISSING, format!("{has} of {needs} GPUs"));
            }
            _ => {}
        }
        let check =
            mpirun::check(self.settings.mpirun.as_deref(), &self.test.command[0], CHECK_LIMIT);
        match run(target, check).await {
            (_, Ok(Ending::Exited(0))) => None,
            (output, Ok(Ending::Exited(_))) => finding(Code::NCCL_TESTS_MISSING, output.last_line),
            (_, Ok(ending)) => finding(Code::NCCL_TESTS_MISSING, format!("bash {ending}")),
            (_, Err(lost)) => Some(lost),
        }
    }
}

async fn run(on: &Target, job: Job) -> (Output, Result<Ending, Finding>) {
    let output = Arc::new(Mutex::new(Output::default()));
    let sink = output.clone();
    let end = on.handle.run_job(job, move |line| sink.lock().line(line)).await;
    let lost = |error| Finding::new(Code::HOST_LOST, Subject::host(&on.name), error);
    (std::mem::take(&mut *output.lock()), end.map(|end| end.ending).map_err(lost))
}

impl Launcher for Mpirun<'_> {
    async fn launch(&self, nodes: &Nodes, label: &str) -> Launched {
        let mut hosts = self.context.targets.clone();
        hosts.retain(|target| nodes.names().contains(&target.name));
        self.context.progress(hosts[0], &format!("all-reduce on {label}"));
        let slots: Vec<_> =
            hosts.iter().map(|it| format!("{}:{}", it.address, self.test.gpus)).collect();
        let ranks = [
            vec!["--host".into(), slots.join(",")],
            self.test.ranks(hosts.len()),
            self.test.command.clone(),
        ];
        let job = mpirun::job(
            self.settings.mpirun.as_deref(),
            &hosts,
            ranks.concat(),
            self.settings.deadline.0,
        );
        let (output, ending) = run(hosts[0], job).await;
        let failure = match ending {
            Ok(Ending::Exited(0)) => None,
            Ok(Ending::TimedOut) => Some(timed_out("mpirun", self.settings)),
            Ok(ending) => {
                Some(Finding::new(Code::TEST_CRASHED, Subject::Fleet, format!("mpirun {ending}")))
            }
            Err(lost) => Some(lost),
        };
        Launched { nodes: nodes.names().into(), output, failure, notes: Vec::new() }
    }
}
