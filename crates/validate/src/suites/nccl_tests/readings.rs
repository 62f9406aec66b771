//! What was learnt of the nodes, and what each job printed.

use serde::{Deserialize, Serialize};

use super::launcher::Launched;
use super::nodes::Survey;
use crate::locate::Pair;
use crate::results::{Finding, Log};

#[derive(Default, Serialize, Deserialize)]
pub struct Readings {
    pub survey: Survey,
    /// Of jobs that only prepare the test.
    pub logs: Vec<Log>,
    pub jobs: Option<Jobs>,
}

#[derive(Serialize, Deserialize)]
pub struct Jobs {
    pub profile: Option<String>,
    /// Of each node.
    pub gpus: usize,
    /// How many were asked for.
    pub nodes: usize,
    pub on_all: Launched,
    /// If that was slow: on pairs of the nodes that it ran on.
    pub on_pairs: Vec<(Pair, Launched)>,
}

impl Readings {
    /// Why the scheduler, or a node, can't take the test.
    pub fn add(&mut self, problem: Finding) {
        self.survey.problems.push(problem);
    }
}
