//! What a kind is told beside its own keys, and what comes of converging it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Diff, Modprobe, Peer, Received};

/// What the engine knows and the host can't.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Situation {
    pub task: String,
    /// False in a plan, which must not write even a cache.
    pub applying: bool,
    /// Its diff is compared with an approved plan, so it has to say all that a plan would.
    pub has_plan: bool,
    /// It has its place in the rollout, so nothing looks at it again before it acts.
    #[serde(skip)]
    pub may_disrupt: bool,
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
