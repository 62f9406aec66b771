//! The suite as a job of Slurm or Kubernetes.

use fabprov_fleet::events::Events;
use fabprov_fleet::schedulers::Scheduler;
use fabprov_fleet::transport::Handle;
use fabprov_model::error::{Error, Result};

use super::kubernetes::{self, Kubernetes};
use super::readings::Readings;
use super::settings::Setup;
use super::slurm::{self, Slurm};
use crate::results::Severity;

/// The job, if the settings say enough to write it without asking the cluster.
pub fn render_unaided(scheduler: &Scheduler, settings: Setup<'_>) -> Option<String> {
    settings.profiles.named.as_ref()?;
    Some(match scheduler {
        Scheduler::Slurm(own) => slurm::render_unaided(own, settings, own.nodes.as_ref()?),
        Scheduler::Kubernetes(own) => {
            kubernetes::render_unaided(own, settings, own.nodes.as_ref()?)
        }
    })
}

/// The job that [`measure`] would submit.
pub async fn render(scheduler: &Scheduler, handle: &Handle, settings: Setup<'_>) -> Result<String> {
    let (mut found, events) = (Readings::default(), Events::default());
    let job = match scheduler {
        Scheduler::Slurm(own) => Slurm::survey(own, settings, handle, &events, &mut found)
            .await
            .map(|(slurm, nodes)| slurm.render(&nodes)),
        Scheduler::Kubernetes(own) => {
            Kubernetes::survey(own, settings, handle, &events, &mut found)
                .await
                .map(|(kubernetes, nodes)| kubernetes.render(&nodes))
        }
    };
    job.ok_or_else(|| {
        let reasons =
            found.survey.problems.iter().filter(|finding| finding.severity != Severity::Warning);
        let reasons = reasons.map(|finding| format!("{}: {}", finding.subject, finding.evidence));
        Error::new("cannot work out the job from the cluster")
            .with_output(Vec::from_iter(reasons).join("\n"))
            .hint("with `profile` and `nodes` set, --render needs no cluster")
    })
}

/// `handle` is where the scheduler's commands run. `keep` leaves Kubernetes' job in place.
pub async fn measure(
    scheduler: &Scheduler,
    handle: &Handle,
    settings: Setup<'_>,
    keep: bool,
    events: &Events,
) -> Readings {
    let mut found = Readings::default();
    match scheduler {
        Scheduler::Slurm(own) => {
            if let Some((mut slurm, nodes)) =
                Slurm::survey(own, settings, handle, events, &mut found).await
            {
                slurm.measure(&nodes, &mut found).await;
            }
        }
        Scheduler::Kubernetes(own) => {
            if let Some((kubernetes, nodes)) =
                Kubernetes::survey(own, settings, handle, events, &mut found).await
            {
                kubernetes.keeping(keep).measure(&nodes, &mut found).await;
            }
        }
    }
    found
}
