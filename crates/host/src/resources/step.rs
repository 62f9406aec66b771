//! One task on one host, as the controller sends it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabprov_model::error::Result;
use serde::{Deserialize, Serialize};

use super::{Context, Diff, Modprobe, Offer, Peer, Received, Spec};
use crate::system::process::{Progress, Runner};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub spec: Spec,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    pub situation: Situation,
}

/// What the engine knows and the host can't.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Situation {
    pub task: String,
    /// False in a plan, which must not write even a cache.
    pub applying: bool,
    /// The task has `on_change`.
    pub on_change: bool,
    /// The tasks whose changes this one has yet to answer.
    pub causes: BTreeSet<String>,
    /// Even a look at the host runs the user's own commands.
    pub is_opaque: bool,
    /// Its diffs, and what its programs print, stay on the host.
    pub is_sensitive: bool,
    /// The operator accepts what an earlier reboot lost.
    pub accepts_losses: bool,
    /// This is the second look, after a change.
    pub just_applied: bool,
    /// The `modprobe` tasks upstream.
    pub modules: Vec<Modprobe>,
    /// For a cross-host task, every host that takes part; until offers are made, only this one.
    pub peers: Vec<Peer>,
    /// This host's name among `peers`.
    pub host: String,
    /// The agent fills this in.
    #[serde(skip)]
    pub received: Received,
}

impl Situation {
    pub fn is_owed(&self) -> bool {
        !self.causes.is_empty()
    }

    /// "a, b changed"
    pub fn debt(&self) -> String {
        format!("{} changed", self.causes.iter().cloned().collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Converged {
    /// What was changed, with the outputs as they are now.
    Done(Diff),
    /// Nothing was changed, because it needs a place in the rollout.
    WouldDisrupt(String),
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
