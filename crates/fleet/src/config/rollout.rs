//! The inventory's `[rollout]` and `[drain]`.

use fabprov_model::error::Result;
use serde::Deserialize;

use super::document::{Node, Value};
use super::{Interval, Scope, Share, shell};

pub(super) const HOOKS: [&str; 2] = ["before", "after"];

/// How disruptive steps spread over the hosts.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct Rollout {
    pub canary: Share,
    pub batch: Share,
    pub max_failures: Share,
    pub wait_for_idle: Option<Interval>,
}

impl Default for Rollout {
    fn default() -> Self {
        let (canary, batch, max_failures) = (Share::Count(1), Share::Percent(25), Share::Count(0));
        Self { canary, batch, max_failures, wait_for_idle: None }
    }
}

/// Shell strings that run on the controller, around a host's disruptive steps.
#[derive(Default)]
pub struct Hooks {
    pub before: Option<Hook>,
    pub after: Option<Hook>,
}

pub struct Hook(pub(super) Node);

impl Hook {
    pub fn script(&self, scope: &Scope) -> Result<String> {
        scope.fill_text(&self.0, true)?.decode_if_known()?.ok_or_else(|| {
            let error = self.0.span.error("a hook can't use `facts` or `tasks`");
            error.hint("it sees `host` and the variables")
        })
    }
}

impl Hooks {
    pub fn all(&self) -> impl Iterator<Item = &Hook> {
        self.before.iter().chain(&self.after)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DrainWith {
    Slurm,
    Kubernetes,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DrainSettings {
    pub with: DrainWith,
    #[serde(default = "usual_most")]
    pub most: Share,
    /// Those that are the scheduler's nodes, as `--limit` names them. None means all.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// Evict the pods of jobs too, instead of waiting for them.
    #[serde(default)]
    pub evict_jobs: bool,
}

fn usual_most() -> Share {
    Rollout::default().batch
}

pub fn read(root: &Node) -> Result<(Rollout, Hooks)> {
    let Some(table) = root.get("rollout") else { return Ok(Default::default()) };
    table
        .only_keys(&[&["canary", "batch", "max_failures", "wait_for_idle"][..], &HOOKS].concat())?;
    let rollout: Rollout = table.filtered(|key| !HOOKS.contains(&key))?.decode()?;
    if let Some(batch) = table.get("batch").filter(|_| rollout.batch.some_of(1) == 0) {
        let error = batch.span.error("a batch of no hosts would never finish");
        return Err(error.hint("use 1 for one host at a time"));
    }
    let [before, after] = HOOKS.map(|key| table.get(key).cloned().map(Hook));
    let hooks = Hooks { before, after };
    for Hook(node) in hooks.all() {
        let Value::Text(script) = &node.value else {
            return Err(node.span.error("expected a string for a shell"));
        };
        shell::refuse_misplaced_placeholder(script, &node.span)?;
    }
    Ok((rollout, hooks))
}
