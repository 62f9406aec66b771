//! Slurm, through its commands on a login node.

mod job;
mod nodes;
mod script;

use fabprov_fleet::events::Events;
use fabprov_fleet::interrupt;
use fabprov_fleet::profiles::Profile;
use fabprov_fleet::schedulers::Shell;
use fabprov_fleet::schedulers::slurm::{self, Settings, sinfo};
use fabprov_fleet::transport::Handle;
use fabprov_host::facts::cloud;
use script::Script;

use super::campaign;
use super::job::Expected;
use super::launcher::scheduler_error;
use super::launcher::{Launched, Launcher};
use super::nodes::choose;
use super::readings::Readings;
use super::settings::Setup;
use super::test::{Test, expected_gpus};
use crate::results::{Code, Finding, Log, Subject};
use fabprov_fleet::schedulers::Nodes;

pub struct Slurm<'a> {
    own: &'a Settings,
    settings: Setup<'a>,
    shell: Shell,
    events: &'a Events,
    test: Test,
    /// As the nodes' GRES names them.
    gpu_types: Vec<String>,
}

pub fn render_unaided(own: &Settings, settings: Setup, nodes: &Nodes) -> String {
    let suite = settings.suite;
    let test =
        Test::new(suite, settings.profiles.named.as_ref(), expected_gpus(settings, None, None));
    Script::new(own, suite, &test, nodes).all_reduce()
}

impl<'a> Slurm<'a> {
    /// Checks the nodes' GRES, and chooses among them.
    pub async fn survey(
        own: &'a Settings,
        settings: Setup<'a>,
        handle: &'a Handle,
        events: &'a Events,
        found: &mut Readings,
    ) -> Option<(Self, Nodes)> {
        let shell = Shell { folder: Some(handle.facts().home.clone()), ..slurm::shell(handle) };
        let listing = shell
            .read(sinfo::COMMAND)
            .await
            .map_err(|error| found.add(scheduler_error(error)))
            .ok()?;
        let mut listed = sinfo::parse(&listing, own.partition.as_deref());
        for line in sinfo::unreadable(&listing) {
            let evidence = format!("sinfo printed a line that is not of a node: {line}");
            found.add(
                Finding::new(Code::SCHEDULER_ERROR, Subject::Fleet, evidence)
                    .cause("a node that it stands for would go untested")
                    .fix("run `sinfo --Node` by hand, and unset any SINFO_ variable in the login"),
            );
        }
        listed.retain(|node| Nodes::admit(own.nodes.as_ref(), &node.name));

        let gpu_types: Vec<_> = listed.iter().map(|node| node.gpu_type.clone()).collect();
        // Until a job has asked a worker.
        let detected = cloud_profile(settings, handle.facts().cloud.as_deref(), &gpu_types);
        let gpus = expected_gpus(settings, detected, listed.iter().map(|node| node.gpus).max());
        let any_will_do =
            matches!(own.nodes, Some(Nodes::Any(_))) && listed.iter().any(|node| node.gpus > 0);
        let candidates =
            listed.iter().map(|node| nodes::candidate(node, gpus, any_will_do)).collect();
        let nodes = choose(own.nodes.as_ref(), candidates, &mut found.survey)?;
        let test = Test::new(settings.suite, settings.profiles.named.as_ref().or(detected), gpus);
        Some((Self { own, settings, shell, events, test, gpu_types }, nodes))
    }

    fn script<'b>(&'b self, nodes: &'b Nodes) -> Script<'b> {
        Script::new(self.own, self.settings.suite, &self.test, nodes)
    }

    pub fn render(&self, nodes: &Nodes) -> String {
        self.script(nodes).all_reduce()
    }

    /// Takes the cloud's settings by what a worker says of itself.
    async fn detect_cloud(
        &mut self,
        nodes: &Nodes,
        found: &mut Readings,
    ) -> Result<(), Box<Finding>> {
        let probe = self.run_job(&self.script(nodes).probe(), "one node").await;
        found.survey.problems.extend(probe.notes);
        if let Some(failure) = probe.failure {
            return Err(failure.into());
        }
        let value = |name| probe.output.text.lines().find_map(|line| line.strip_prefix(name));
        let cloud = cloud::name(
            value("crusoe=").is_some(),
            value("chassis_asset_tag="),
            value("sys_vendor="),
        );
        let profile = cloud_profile(self.settings, cloud.as_deref(), &self.gpu_types);
        self.test = Test::new(self.settings.suite, profile, self.test.gpus);
        Ok(())
    }

    pub async fn measure(&mut self, nodes: &Nodes, found: &mut Readings) {
        // Slurm opens the output file before the job's script runs, and makes no folder for it.
        if let Err(error) = self.shell.read(&["mkdir", "-p", "--", &self.own.output_dir.0]).await {
            return found.add(scheduler_error(
                error.hint("set `output_dir` under [slurm] to a shared folder"),
            ));
        }
        if self.settings.profiles.named.is_none()
            && self.gpu_types.iter().any(|name| !name.is_empty())
            && !interrupt::is_requested()
            && let Err(problem) = self.detect_cloud(nodes, found).await
        {
            return found.add(*problem);
        }
        if let Some(script) = self.script(nodes).smoke_test().filter(|_| !interrupt::is_requested())
        {
            let smoke = self.run_job(&script, "one GPU").await;
            let problem = smoke_problem(&smoke);
            found.survey.problems.extend(smoke.notes);
            found.logs.push(Log { name: "nccl-tests-smoke-test".into(), text: smoke.output.text });
            if let Some(problem) = problem {
                return found.add(problem);
            }
        }
        let (settings, gpus) = (self.settings, self.test.gpus);
        campaign::run(
            &*self,
            Expected { setup: settings, profile: settings.profiles.named.as_ref(), gpus },
            nodes,
            found,
        )
        .await;
    }
}

impl Launcher for Slurm<'_> {
    async fn launch(&self, nodes: &Nodes, label: &str) -> Launched {
        self.run_job(&self.render(nodes), label).await
    }
}

/// A type such as `h100` is too vague to set floors by, but it picks the cloud's settings.
fn cloud_profile<'a>(
    settings: Setup<'a>,
    cloud: Option<&str>,
    gpu_types: &[String],
) -> Option<&'a Profile> {
    let (cloud, mut words) = (cloud?, gpu_types.iter().flat_map(|name| name.split(['_', '-'])));
    words.find_map(|word| {
        settings.profiles.catalog.get(&format!("{cloud}-{}", word.to_lowercase())).ok()
    })
}

fn smoke_problem(Launched { nodes, output, failure, .. }: &Launched) -> Option<Finding> {
    let subject = nodes.first().map_or(Subject::Fleet, |name| Subject::host(name));
    let line = |text| output.text.lines().find(|line| line.contains(text));
    let ran =
        failure.as_ref().is_none_or(|it| it.code == Code::TEST_CRASHED && !output.text.is_empty());
    let finding = if let Some(line) = line("unrecognized option '--container-image") {
        Finding::new(Code::SLURM_NO_PYXIS, subject, line)
    } else if let Some(line) = line("failed to import docker image") {
        Finding::new(Code::IMAGE_NOT_PULLED, subject, line)
    } else if !ran {
        failure.clone()?
    } else if failure.is_some() || line("GPU 0:").is_none() {
        Finding::new(
            Code::NODE_SHORT_OF_GPUS,
            subject,
            "`nvidia-smi -L` lists no GPU in the container",
        )
        .cause("the container did not start, or was given no GPU")
        .fix("check the NVIDIA container toolkit, and enroot's hook for it, on the node")
    } else {
        return None;
    };
    Some(Finding { output: finding.output.clone().or_else(|| output.ending()), ..finding })
}
