//! What starts the test on some nodes: mpirun, Slurm or Kubernetes.

use fabprov_fleet::events::{EventKind, Events};
use serde::{Deserialize, Serialize};

use fabprov_model::error::Error;

use super::output::Output;
use crate::results::{Code, Finding, Subject, Suite};
use fabprov_fleet::schedulers::Nodes;

pub trait Launcher {
    /// `label` names the job in progress lines. The job is over when this returns.
    async fn launch(&self, nodes: &Nodes, label: &str) -> Launched;
}

#[derive(Default, Serialize, Deserialize)]
pub struct Launched {
    /// Those that it ran on.
    pub nodes: Vec<String>,
    pub output: Output,
    /// Why it did not end well, by the launcher's account.
    pub failure: Option<Finding>,
    /// About the job itself, such as that it is still there.
    pub notes: Vec<Finding>,
}

impl Launched {
    pub fn failed(failure: Finding) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

/// One job's line of progress, which goes when this does.
pub struct Progress<'a> {
    pub events: &'a Events,
    pub label: &'a str,
}

impl Progress<'_> {
    pub fn show(&self, news: String) {
        self.events.emit(self.label, Suite::NcclTests.name(), EventKind::Line(news));
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.events.emit(self.label, Suite::NcclTests.name(), EventKind::Ended(None));
    }
}

pub fn scheduler_error(error: Error) -> Finding {
    let details = error.details();
    let finding = Finding::new(Code::SCHEDULER_ERROR, Subject::Fleet, &error);
    let fix = details.hint.clone().unwrap_or(finding.fix);
    Finding { fix, output: details.output.clone(), ..finding }
}
