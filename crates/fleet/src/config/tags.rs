//! `--tags` and `--skip-tags`

use std::collections::BTreeSet;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Graph, Task, TaskId, suggest};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tags {
    /// None means all tasks.
    pub only: Vec<String>,
    pub skip: Vec<String>,
}

fn has_any(task: &Task, tags: &[String]) -> bool {
    tags.iter().any(|tag| task.tags.contains(tag))
}

impl Tags {
    fn check(&self, graphs: &[Graph]) -> Result<()> {
        let tags = graphs.iter().flat_map(Graph::tasks).flat_map(|task| &task.tags);
        let known: BTreeSet<_> = tags.map(String::as_str).collect();
        match self.only.iter().chain(&self.skip).find(|tag| !known.contains(tag.as_str())) {
            Some(tag) => Err(Error::new(format!("no task has the tag `{tag}`"))
                .hint(suggest(tag, known.iter().copied()))),
            None => Ok(()),
        }
    }

    /// The tagged tasks and those in `needed`, with all that they depend on.
    fn chosen(&self, graph: &Graph, needed: &BTreeSet<String>) -> BTreeSet<TaskId> {
        let mut chosen = BTreeSet::new();
        for &id in graph.order().iter().rev() {
            let task = &graph[id];
            let is_wanted = self.only.is_empty()
                || has_any(task, &self.only) && !has_any(task, &self.skip)
                || needed.contains(&task.identity)
                || !graph.dependents(id).is_disjoint(&chosen);
            if is_wanted {
                chosen.insert(id);
            }
        }
        chosen
    }

    /// Marks the tasks that are left out.
    pub(super) fn apply(&self, graphs: &mut [Graph]) -> Result<()> {
        self.check(graphs)?;
        // A `once` task that one group needs has to run, even if its host is in another.
        let mut needed = BTreeSet::new();
        loop {
            let before = needed.len();
            for graph in &mut *graphs {
                let chosen = self.chosen(graph, &needed);
                for (id, task) in graph.tasks_mut() {
                    task.is_left_out = !chosen.contains(&id) || has_any(task, &self.skip);
                    if task.once.is_some() && !task.is_left_out {
                        needed.insert(task.identity.clone());
                    }
                }
            }
            if needed.len() == before {
                return Ok(());
            }
        }
    }
}
