//! The inventory's `[slurm]` or `[kubernetes]`.

use fabprov_fleet::config::Inventory;
use fabprov_fleet::events::Events;
use fabprov_fleet::transport::Handle;
use fabprov_model::error::{Error, Result};

use super::kubernetes::{self, Kubernetes};
use super::readings::Readings;
use super::settings::Setup;
use super::slurm::{self, Slurm};
use crate::results::Severity;

pub enum Scheduler {
    Slurm(slurm::Settings),
    Kubernetes(kubernetes::Settings),
}

impl Scheduler {
    pub fn of(inventory: &Inventory) -> Result<Option<Self>> {
        Ok(match (&inventory.slurm, &inventory.kubernetes) {
            (Some(_), Some(second)) => {
                let error = Error::new("the inventory has both [slurm] and [kubernetes]");
                return Err(error.at(second.location()).hint("give each its own inventory"));
            }
            (Some(table), None) => Some(Self::Slurm(table.decode()?)),
            (None, Some(table)) => Some(Self::Kubernetes(
                table.decode::<kubernetes::Settings>()?.beside(&inventory.folder),
            )),
            (None, None) => None,
        })
    }

    /// The job, if the settings say enough to write it without asking the cluster.
    pub fn render_unaided(&self, settings: Setup<'_>) -> Option<String> {
        settings.profiles.named.as_ref()?;
        Some(match self {
            Self::Slurm(own) => slurm::render_unaided(own, settings, own.nodes.as_ref()?),
            Self::Kubernetes(own) => kubernetes::render_unaided(own, settings, own.nodes.as_ref()?),
        })
    }

    /// The job that [`Self::measure`] would submit.
    pub async fn render(&self, handle: &Handle, settings: Setup<'_>) -> Result<String> {
        let (mut found, events) = (Readings::default(), Events::default());
        let job = match self {
            Self::Slurm(own) => Slurm::survey(own, settings, handle, &events, &mut found)
                .await
                .map(|(slurm, nodes)| slurm.render(&nodes)),
            Self::Kubernetes(own) => Kubernetes::survey(own, settings, handle, &events, &mut found)
                .await
                .map(|(kubernetes, nodes)| kubernetes.render(&nodes)),
        };
        job.ok_or_else(|| {
            let reasons = found
                .survey
                .problems
                .iter()
                .filter(|finding| finding.severity != Severity::Warning);
            let reasons =
                reasons.map(|finding| format!("{}: {}", finding.subject, finding.evidence));
            Error::new("cannot work out the job from the cluster")
                .with_output(Vec::from_iter(reasons).join("\n"))
                .hint("with `profile` and `nodes` set, --render needs no cluster")
        })
    }

    /// `handle` is where the scheduler's commands run. `keep` leaves Kubernetes' job in place.
    pub async fn measure(
        &self,
        handle: &Handle,
        settings: Setup<'_>,
        keep: bool,
        events: &Events,
    ) -> Readings {
        let mut found = Readings::default();
        match self {
            Self::Slurm(own) => {
                if let Some((mut slurm, nodes)) =
                    Slurm::survey(own, settings, handle, events, &mut found).await
                {
                    slurm.measure(&nodes, &mut found).await;
                }
            }
            Self::Kubernetes(own) => {
                if let Some((kubernetes, nodes)) =
                    Kubernetes::survey(own, settings, handle, events, &mut found).await
                {
                    kubernetes.keeping(keep).measure(&nodes, &mut found).await;
                }
            }
        }
        found
    }
}
