//! The tasks as a directed acyclic graph.

use std::collections::{BTreeSet, HashMap};

use fabprov_host::resources::Role;
use fabprov_model::error::{Error, Result};
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Reversed, Walker};

use super::document::Span;
use super::{Task, suggest};

/// Every kind has these besides its own.
const COMMON_OUTPUTS: [&str; 3] = ["changed", "skipped", "failed"];
const EVERY_TASK: &str = "*";

/// Also the task's place in the playbooks.
pub type TaskId = NodeIndex;

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    After,
    OnChange,
    /// A template uses one of its outputs.
    Output,
}

pub struct Graph {
    graph: DiGraph<Task, Edge>,
    order: Vec<TaskId>,
    rollout: BTreeSet<TaskId>,
}

impl std::ops::Index<TaskId> for Graph {
    type Output = Task;

    fn index(&self, id: TaskId) -> &Task {
        &self.graph[id]
    }
}

impl std::ops::IndexMut<TaskId> for Graph {
    fn index_mut(&mut self, id: TaskId) -> &mut Task {
        &mut self.graph[id]
    }
}

impl Graph {
    pub(super) fn new(tasks: Vec<Task>) -> Result<Self> {
        let mut graph = DiGraph::<Task, Edge>::new();
        let mut ids = HashMap::new();
        for task in tasks {
            let (name, span) = (task.name.clone(), task.span.clone());
            if let Some(first) = ids.insert(name.clone(), graph.add_node(task)) {
                let first = graph[first].location();
                return Err(span.error(format!("two tasks are named `{name}`")).hint(format!(
                    "rename this one, or the one at {}:{}",
                    first.file, first.line
                )));
            }
        }
        for id in graph.node_indices() {
            let edges = edges_of(&graph, id, &ids)
                .map_err(|error| error.context(format!("task `{}`", graph[id].name)))?;
            for (from, to, edge) in edges {
                graph.add_edge(from, to, edge);
            }
        }
        add_first_tasks(&mut graph);
        toposort(&graph, None).map_err(|cycle| describe_cycle(&graph, cycle.node_id()))?;
        let mut graph = Self { graph, order: Vec::new(), rollout: BTreeSet::new() };
        graph.order = graph.reading_order();
        graph.check_rollout()?;
        graph.rollout = graph.find_rollout();
        graph.spread_sensitivity();
        Ok(graph)
    }

    /// A task that uses what a sensitive one printed would show it.
    fn spread_sensitivity(&mut self) {
        for id in self.order.clone() {
            let reads_text = |(reference, _): &(String, Span)| {
                let parts: Vec<_> = reference.split('.').collect();
                parts[0] == "tasks" && !parts.get(2).is_some_and(|it| COMMON_OUTPUTS.contains(it))
            };
            let inherits = self[id].references.iter().any(reads_text)
                && self.visible_to(id).into_iter().any(|source| self[source].sensitive);
            self.graph[id].sensitive |= inherits;
        }
    }

    /// Every task after its dependencies, and otherwise as written.
    fn reading_order(&self) -> Vec<TaskId> {
        let mut waiting: Vec<_> =
            self.graph.node_indices().map(|id| self.dependencies(id).len()).collect();
        let mut ready: BTreeSet<_> = self.graph.externals(Incoming).collect();
        let mut order = Vec::new();
        while let Some(id) = ready.pop_first() {
            order.push(id);
            for next in self.dependents(id) {
                waiting[next.index()] -= 1;
                ready.extend((waiting[next.index()] == 0).then_some(next));
            }
        }
        order
    }

    fn check_rollout(&self) -> Result<()> {
        for &id in &self.order {
            let task = &self[id];
            let restarts = task.kind.disrupts_on_change && !task.on_change.is_empty();
            if (task.disruptive || restarts || task.kind.role == Role::Reboot)
                && let Some(cross_host) = self.cross_host_ancestor(id)
            {
                let other = &self[cross_host].name;
                return Err(task.span.error(format!("the disruptive task `{}` depends on the cross-host task `{other}`", task.name))
                    .hint(format!("cross-host tasks wait until the rollout has ended: put `{other}` after it instead")));
            }
        }
        Ok(())
    }

    fn find_rollout(&self) -> BTreeSet<TaskId> {
        let mut rollout = BTreeSet::new();
        for &id in &self.order {
            let follows = self[id].is_check && !self.dependencies(id).is_disjoint(&rollout);
            if (self[id].may_disrupt() || follows) && self.cross_host_ancestor(id).is_none() {
                rollout.insert(id);
            }
        }
        rollout
    }

    /// The tasks that could disrupt a host, and the checks that directly follow them. A host keeps
    /// its place in the rollout until all of them have ended.
    pub fn rollout(&self) -> &BTreeSet<TaskId> {
        &self.rollout
    }

    pub fn order(&self) -> &[TaskId] {
        &self.order
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.order.iter().map(|id| &self[*id])
    }

    /// This graph's copy of a task, which may be from another graph.
    pub fn twin_of(&self, task: &Task) -> Option<TaskId> {
        self.order.iter().copied().find(|id| self[*id].identity == task.identity)
    }

    pub(super) fn tasks_mut(&mut self) -> impl Iterator<Item = (TaskId, &mut Task)> {
        self.graph.node_indices().zip(self.graph.node_weights_mut())
    }

    pub fn dependencies(&self, id: TaskId) -> BTreeSet<TaskId> {
        self.graph.neighbors_directed(id, Incoming).collect()
    }

    pub fn dependents(&self, id: TaskId) -> BTreeSet<TaskId> {
        self.graph.neighbors_directed(id, Outgoing).collect()
    }

    fn linked(&self, id: TaskId, direction: petgraph::Direction, kind: Edge) -> BTreeSet<TaskId> {
        use petgraph::visit::EdgeRef;
        let edges = self.graph.edges_directed(id, direction).filter(|edge| *edge.weight() == kind);
        edges
            .map(|edge| if direction == Incoming { edge.source() } else { edge.target() })
            .collect()
    }

    /// The tasks in its `on_change`.
    pub fn causes(&self, id: TaskId) -> BTreeSet<TaskId> {
        self.linked(id, Incoming, Edge::OnChange)
    }

    /// The tasks that have it in their `on_change`.
    pub fn debtors(&self, id: TaskId) -> BTreeSet<TaskId> {
        self.linked(id, Outgoing, Edge::OnChange)
    }

    pub fn ancestors(&self, id: TaskId) -> BTreeSet<TaskId> {
        Dfs::new(&self.graph, id).iter(Reversed(&self.graph)).skip(1).collect()
    }

    pub fn descendants(&self, id: TaskId) -> BTreeSet<TaskId> {
        Dfs::new(&self.graph, id).iter(&self.graph).skip(1).collect()
    }

    pub fn cross_host_ancestor(&self, id: TaskId) -> Option<TaskId> {
        self.ancestors(id).into_iter().find(|ancestor| self[*ancestor].kind.role == Role::CrossHost)
    }

    /// The tasks whose outputs its templates can see.
    pub fn visible_to(&self, id: TaskId) -> BTreeSet<TaskId> {
        match self[id].references.iter().any(|(reference, _)| reference == "tasks") {
            true => self.ancestors(id),
            false => self.linked(id, Incoming, Edge::Output),
        }
    }
}

/// The edges that a task declares, each from the earlier task to the later one.
fn edges_of(
    graph: &DiGraph<Task, Edge>,
    id: TaskId,
    ids: &HashMap<String, TaskId>,
) -> Result<Vec<(TaskId, TaskId, Edge)>> {
    let find = |name: &str, span: &Span| {
        let names = graph.node_weights().map(|task| task.name.as_str());
        ids.get(name).copied().ok_or_else(|| {
            span.error(format!("there is no task named `{name}`")).hint(suggest(name, names))
        })
    };
    let task = &graph[id];
    let mut edges = Vec::new();
    let find_optional = |name: &str, span: &Span| match name.strip_suffix('?') {
        Some(name) => Ok(ids.get(name).copied()),
        None => find(name, span).map(Some),
    };
    for (names, edge) in [(&task.after, Edge::After), (&task.on_change, Edge::OnChange)] {
        for (name, span) in names {
            edges.extend(find_optional(name, span)?.map(|from| (from, id, edge)));
        }
    }
    for (name, span) in task.before.iter().filter(|(name, _)| name != EVERY_TASK) {
        edges.extend(find_optional(name, span)?.map(|to| (id, to, Edge::After)));
    }
    for (reference, span) in &task.references {
        match reference.split('.').collect::<Vec<_>>()[..] {
            ["tasks"] if task.after.is_empty() && task.on_change.is_empty() => {
                return Err(span
                    .error("this use of `tasks` does not say which task it needs")
                    .hint("write `tasks.NAME.OUTPUT`, or name the task in `after`"));
            }
            ["tasks", name, ref rest @ ..] => {
                let from = find(name, span)?;
                let own =
                    if graph[from].is_loop() { &["results"] } else { graph[from].kind.outputs };
                let outputs = || own.iter().copied().chain(COMMON_OUTPUTS);
                if let Some(output) =
                    rest.first().filter(|output| !outputs().any(|known| known == **output))
                {
                    return Err(span
                        .error(format!("the task `{name}` has no output `{output}`"))
                        .hint(suggest(output, outputs())));
                }
                edges.push((from, id, Edge::Output));
            }
            _ => {}
        }
    }
    Ok(edges)
}

/// Puts the tasks that say `before = "*"` ahead of all others, except those that they wait for.
fn add_first_tasks(graph: &mut DiGraph<Task, Edge>) {
    let is_first = |id: &TaskId| graph[*id].before.iter().any(|(name, _)| name == EVERY_TASK);
    let first: Vec<_> = graph.node_indices().filter(is_first).collect();
    let exempt: BTreeSet<_> =
        first.iter().flat_map(|id| Dfs::new(&*graph, *id).iter(Reversed(&*graph))).collect();
    for other in graph.node_indices().filter(|id| !exempt.contains(id)) {
        for &id in &first {
            graph.add_edge(id, other, Edge::After);
        }
    }
}

fn describe_cycle(graph: &DiGraph<Task, Edge>, near: TaskId) -> Error {
    let is_cyclic =
        |group: &Vec<TaskId>| group.len() > 1 || graph.contains_edge(group[0], group[0]);
    let group = kosaraju_scc(graph).into_iter().find(is_cyclic).unwrap_or_default();
    // Inside such a group, following any dependency comes back to a task already passed.
    let mut path = vec![group.iter().copied().min().unwrap_or(near)];
    while let Some(next) =
        graph.neighbors_directed(path[path.len() - 1], Incoming).find(|id| group.contains(id))
    {
        let seen = path.iter().position(|id| *id == next);
        path.push(next);
        if let Some(start) = seen {
            path.drain(..start);
            break;
        }
    }
    let names: Vec<_> = path.iter().map(|id| graph[*id].name.as_str()).collect();
    graph[path[0]]
        .span
        .error(format!("tasks wait for each other in a cycle: {}", names.join(" → ")))
        .hint("remove one `after`, `before`, `on_change` or use of `tasks` along it")
}
