//! One MPIJob, from its creation to its deletion.

use std::time::{Duration, Instant};

use fabprov_host::system::text::shell_word;
use fabprov_model::error::Result;

use super::{Kubernetes, NAME};
use crate::results::{Code, Finding, Subject};
use crate::suites::nccl_tests::launcher::scheduler_error;
use crate::suites::nccl_tests::launcher::{Launched, Launcher, Progress};
use crate::suites::nccl_tests::output::Output;
use crate::suites::nccl_tests::watch::{State, watch};
use fabprov_fleet::schedulers::Nodes;
use fabprov_fleet::schedulers::kubernetes::objects::{Event, List, MpiJob, Pod};

/// Long enough for the pods of the job before to go.
const PATIENCE: Duration = Duration::from_secs(20);
const ROLE: &str = "training.kubeflow.org/job-role";
const EVENTS_SHOWN: usize = 6;

/// What has been seen of a job. The operator deletes the workers when it ends.
#[derive(Default)]
struct Sighting {
    nodes: Vec<String>,
    /// Once its container has started.
    launcher: Option<String>,
    stuck_since: Option<(Code, Instant)>,
}

impl Launcher for Kubernetes<'_> {
    async fn launch(&self, nodes: &Nodes, label: &str) -> Launched {
        let name = format!("{NAME}-{:08x}", fastrand::u32(..));
        let progress = Progress { events: self.events, label };
        let mut seen = Sighting { nodes: nodes.names().into(), ..Sighting::default() };
        // Ctrl-C waits for this. Unlike `apply`, it can never take over someone else's object.
        let create = self.kubectl.argv(&["create", "--filename=-"]);
        let created = self.kubectl.shell.feed(&create, &self.blueprint.render(&name, nodes)).await;
        let ending = match &created {
            Ok(_) => {
                let look = async || self.look(&name, &mut seen).await;
                watch(&name, self.settings.suite, |news| progress.show(news), look).await
            }
            Err(error) => Err(scheduler_error(error.clone())),
        };
        let mut launched =
            Launched { nodes: seen.nodes, failure: ending.err(), ..Launched::default() };
        match (&seen.launcher, &mut launched.failure) {
            (Some(pod), _) => {
                match self
                    .kubectl
                    .shell
                    .collect(&self.kubectl.argv(&["logs", pod]), "", Output::line)
                    .await
                {
                    Ok(output) => launched.output = output,
                    Err(error) => launched
                        .notes
                        .push(scheduler_error(error.context("cannot read the launcher's log"))),
                }
            }
            (None, Some(failure)) if created.is_ok() => failure.output = self.warnings(&name).await,
            (None, _) => {}
        }

        let stopped = [Code::INTERRUPTED, Code::TEST_TIMED_OUT, Code::JOB_NOT_STARTED];
        let stopped =
            launched.failure.as_ref().is_some_and(|failure| stopped.contains(&failure.code));
        let left = match self.keep && created.is_ok() && !stopped {
            true => Some("it was kept, as asked".to_owned()),
            // A `create` that failed may still have made a part.
            false => self
                .delete(&name)
                .await
                .err()
                .filter(|_| created.is_ok())
                .map(|error| error.to_string()),
        };
        launched.notes.extend(left.map(|why| {
            let argv = self.kubectl.argv(&["delete", self.kinds(), &name]);
            let command = Vec::from_iter(argv.into_iter().map(shell_word)).join(" ");
            Finding::new(Code::JOB_LEFT, Subject::Fleet, format!("{name}: {why}"))
                .fix(format!("run `{command}`"))
        }));
        launched
    }
}

impl Kubernetes<'_> {
    fn kinds(&self) -> &'static str {
        match self.blueprint.compute_domain() {
            true => "mpijobs.kubeflow.org,computedomains.resource.nvidia.com",
            false => "mpijobs.kubeflow.org",
        }
    }

    async fn delete(&self, name: &str) -> Result<String> {
        self.kubectl
            .run(&["delete", self.kinds(), name, "--ignore-not-found", "--wait=false"])
            .await
    }

    async fn look(&self, name: &str, seen: &mut Sighting) -> Result<State> {
        let over = |code, evidence: String| {
            Ok(State::Over(Err(Finding::new(code, Subject::Fleet, evidence))))
        };
        // The job first: once it has ended, the pods that are read after it include its launcher.
        let named = format!("--field-selector=metadata.name={name}");
        let Some(job) =
            self.kubectl.get::<List<MpiJob>>(&["mpijobs.kubeflow.org", &named]).await?.items.pop()
        else {
            return over(Code::JOB_CANCELLED, format!("{name} has been deleted"));
        };
        let labelled = format!("--selector=training.kubeflow.org/job-name={name}");
        let pods = self.kubectl.get::<List<Pod>>(&["pods", &labelled]).await?.items;
        for pod in &pods {
            match (pod.metadata.labels.get(ROLE).map(String::as_str), &pod.spec.node_name) {
                (Some("launcher"), _) if pod.status.phase != "Pending" => {
                    seen.launcher = Some(pod.metadata.name.clone())
                }
                (Some("worker"), Some(node)) if !seen.nodes.contains(node) => {
                    seen.nodes.push(node.clone())
                }
                _ => {}
            }
        }

        let conditions = &job.status.conditions;
        if let Some(failed) = conditions.find("Failed", true) {
            let evicted = failed.reason == "MPIJobEvicted";
            let code = if evicted { Code::JOB_CANCELLED } else { Code::TEST_CRASHED };
            return over(code, format!("{name} failed: {}: {}", failed.reason, failed.message));
        } else if conditions.find("Succeeded", true).is_some() {
            return Ok(State::Over(Ok(())));
        } else if let Some(pod) = &seen.launcher {
            return Ok(State::Running(
                self.kubectl.run(&["logs", "--tail=1", pod]).await.unwrap_or_default(),
            ));
        } else if conditions.find("Suspended", true).is_some() {
            return Ok(State::Waiting("a queue has suspended it".into()));
        }

        let Some(obstacle) = obstacle(&job, &pods) else {
            seen.stuck_since = None;
            let running = pods.iter().filter(|pod| pod.status.phase == "Running").count();
            return Ok(State::Waiting(format!("{running} of {} pods are running", pods.len())));
        };
        let (_, since) = *seen.stuck_since.insert(
            seen.stuck_since
                .filter(|(code, _)| *code == obstacle.code)
                .unwrap_or((obstacle.code, Instant::now())),
        );
        let patience = self.blueprint.own.patience.map_or(PATIENCE, |time| time.0);
        Ok(match since.elapsed() >= patience.min(self.settings.suite.start_timeout() / 2) {
            true => State::Over(Err(obstacle)),
            false => State::Waiting(obstacle.evidence),
        })
    }

    /// What the cluster has had to say about a job that did not start, if it can be read.
    async fn warnings(&self, name: &str) -> Option<String> {
        let events = self
            .kubectl
            .get::<List<Event>>(&["events", "--field-selector=type=Warning"])
            .await
            .ok()?;
        let own = events.items.iter().filter(|event| event.involved_object.name.starts_with(name));
        let lines = own
            .take(EVENTS_SHOWN)
            .map(|event| format!("{}: {}", event.involved_object.name, event.message));
        Some(Vec::from_iter(lines).join("\n")).filter(|text| !text.is_empty())
    }
}

/// What keeps a job from starting, and is not likely to pass by itself.
fn obstacle(job: &MpiJob, pods: &[Pod]) -> Option<Finding> {
    if pods.is_empty() {
        let evidence = format!("no pod has been made for {}", job.metadata.name);
        let finding = Finding::new(Code::NO_MPI_OPERATOR, Subject::Fleet, evidence);
        let cause = format!(
            "{}; or a quota or the namespace's pod security refuses the pods",
            finding.cause
        );
        return Some(finding.cause(cause));
    }
    pods.iter().find_map(|Pod { metadata, spec, status }| {
        let subject = spec.node_name.as_deref().map_or(Subject::Fleet, Subject::host);
        let waiting =
            status.container_statuses.iter().find_map(|container| container.state.waiting.as_ref());
        let (code, why) = match (status.conditions.find("PodScheduled", false), waiting) {
            (Some(why), _) if why.reason == "Unschedulable" => (Code::POD_UNSCHEDULABLE, why),
            (_, Some(why)) if why.reason.contains("Image") => (Code::IMAGE_NOT_PULLED, why),
            (_, Some(why)) if why.reason.ends_with("Error") => (Code::TEST_SOFTWARE, why),
            _ if ["Failed", "Succeeded"].contains(&status.phase.as_str()) => {
                let finding = Finding::new(
                    Code::TEST_SOFTWARE,
                    subject,
                    format!("{} ended at once", metadata.name),
                );
                return Some(finding.fix(
                    "use an image that has sshd and Open MPI; with --keep, read the pod's log",
                ));
            }
            _ => return None,
        };
        Some(Finding::new(
            code,
            subject,
            format!("{}: {}: {}", metadata.name, why.reason, why.message),
        ))
    })
}
