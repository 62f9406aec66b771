//! One task on one host, as the controller sends it.

use std::collections::BTreeMap;
use std::time::Duration;

use fabprov_model::error::Result;
use serde::{Deserialize, Serialize};

use super::{Context, Converged, Diff, Offer, Situation, Spec};
use crate::system::process::{Progress, Runner};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub spec: Spec,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    /// Root's agent runs it as this account.
    pub user: Option<String>,
    pub situation: Situation,
}

impl Spec {
    /// Whether [`Situation::add_upstream`] has a use for it.
    pub fn matters_downstream(&self) -> bool {
        matches!(self, Self::Modprobe(_))
    }
}

impl Situation {
    pub fn add_upstream(&mut self, spec: &Spec) {
        if let Spec::Modprobe(module) = spec {
            self.modules.push(module.clone());
        }
    }
}

impl Step {
    /// The step's clock starts now.
    pub fn runner(&self, progress: Progress) -> Runner {
        let runner = Runner::new(self.timeout, self.env.clone(), progress);
        if self.situation.is_sensitive { runner.muted() } else { runner }
    }

    fn context(&self, runner: Runner) -> Context {
        Context { situation: self.situation.clone(), runner }
    }

    fn conceal<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            if self.situation.is_sensitive && error.details().output.is_some() {
                return error.with_output("(the output is hidden, as the task is sensitive)");
            }
            error
        })
    }

    pub fn assess(&self, runner: Runner) -> Result<Diff> {
        self.conceal(self.spec.resource().assess(&self.context(runner)))
    }

    pub fn converge(&self, may_disrupt: bool, runner: Runner) -> Result<Converged> {
        self.conceal(self.spec.resource().converge(self.context(runner), may_disrupt))
    }

    pub fn offer(&self, runner: Runner) -> Result<Offer> {
        self.conceal(self.spec.resource().make_offer(&self.context(runner)))
    }

    pub fn confirm(&self, runner: Runner) -> Result<()> {
        self.conceal(self.spec.resource().confirm_step(&self.context(runner)))
    }
}
