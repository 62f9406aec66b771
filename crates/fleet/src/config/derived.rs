//! A playbook's `[derived]`: variables that are templates over the others.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::error::Result;
use minijinja::{ErrorKind, Value as Jinja};
use petgraph::algo::toposort;
use petgraph::graph::DiGraph;

use super::document::Node;
use super::template::{
    MOST_RESULTS_KEPT, collect_templates, mentions_facts_field, references, root_of,
};
use super::{Scope, Task};

/// Each after those that it uses.
pub struct Derived(Vec<Variable>);

struct Variable {
    name: String,
    node: Node,
    /// The variables that it uses, also through others.
    inputs: BTreeSet<String>,
    /// Hosts with the same inputs share one value, as it may be as long as the fleet.
    known: Vec<(Scope, Jinja)>,
}

impl Variable {
    fn read(name: String, node: Node) -> Result<Self> {
        let (mut templates, mut inputs) = (Vec::new(), BTreeSet::new());
        collect_templates(&node, &mut templates);
        for (text, span) in templates {
            inputs.extend(references(&text, &span)?.iter().map(|it| root_of(it).to_owned()));
            if inputs.contains("hosts") && mentions_facts_field(&text) {
                inputs.insert("facts".into());
            }
            if let Some(late) = ["facts", "tasks"].into_iter().find(|it| inputs.contains(*it)) {
                return Err(span
                    .error(format!("the derived variable `{name}` uses `{late}`"))
                    .hint("it is worked out before any host is asked; use that in the task"));
            }
        }
        Ok(Self { name, node, inputs, known: Vec::new() })
    }

    /// One that can't be worked out fails only what uses it, as it may be meant for other hosts.
    fn value_in(&mut self, scope: &Scope) -> Jinja {
        let is_alike = |other: &Scope| self.inputs.iter().all(|it| scope.agrees_with(other, it));
        if let Some((_, value)) = self.known.iter().find(|(other, _)| is_alike(other)) {
            return value.clone();
        }
        let value = scope.value_of(&self.node).unwrap_or_else(|error| {
            let place = self.node.location();
            let (name, file, line) = (&self.name, place.file, place.line);
            let hint =
                error.details().hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
            let why = format!(
                "`{name}` ({file}:{line}) can't be derived: {}{hint}",
                error.details().message
            );
            minijinja::Error::new(ErrorKind::InvalidOperation, why).into()
        });
        if self.known.len() < MOST_RESULTS_KEPT && !self.inputs.contains("host") {
            self.known.push((scope.clone(), value.clone()));
        }
        value
    }
}

impl Derived {
    pub fn new(templates: BTreeMap<String, Node>) -> Result<Self> {
        let mut graph = DiGraph::<Variable, ()>::new();
        let mut ids = BTreeMap::new();
        for (name, node) in templates {
            ids.insert(name.clone(), graph.add_node(Variable::read(name, node)?));
        }
        for id in graph.node_indices() {
            let inputs: Vec<_> = graph[id].inputs.iter().filter_map(|it| ids.get(it)).collect();
            for input in inputs {
                graph.add_edge(*input, id, ());
            }
        }
        let order = toposort(&graph, None).map_err(|cycle| {
            let Variable { name, node, .. } = &graph[cycle.node_id()];
            node.span
                .error(format!("the derived variable `{name}` depends on itself"))
                .hint("give what it starts from another name")
        })?;
        let mut variables = Vec::new();
        for id in order {
            let used = graph[id].inputs.iter().filter_map(|input| ids.get(input));
            let indirect: Vec<_> = used.flat_map(|used| graph[*used].inputs.clone()).collect();
            graph[id].inputs.extend(indirect);
            let Variable { name, node, inputs, .. } = &graph[id];
            let (name, node, inputs) = (name.clone(), node.clone(), inputs.clone());
            variables.push(Variable { name, node, inputs, known: Vec::new() });
        }
        Ok(Self(variables))
    }

    /// A task uses all that its derived variables do.
    pub fn add_references(&self, task: &mut Task) {
        let used = self.0.iter().filter(|variable| task.uses(&variable.name));
        let more =
            used.flat_map(|it| it.inputs.iter().map(|name| (name.clone(), it.node.span.clone())));
        let more: Vec<_> = more.collect();
        task.references.extend(more);
    }

    pub fn with_those_that_use<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
    ) -> BTreeSet<String> {
        let names: BTreeSet<_> = names.cloned().collect();
        let users = self.0.iter().filter(|variable| !variable.inputs.is_disjoint(&names));
        users.map(|variable| variable.name.clone()).chain(names.iter().cloned()).collect()
    }

    /// A variable of the inventory or the command line wins over a derived one.
    pub fn add_to(&mut self, mut scope: Scope) -> Scope {
        for variable in &mut self.0 {
            if !scope.has(&variable.name) {
                let value = variable.value_in(&scope);
                scope.set(&variable.name, value);
            }
        }
        scope
    }
}
