//! An inventory with its playbooks and the command line's choices, checked as far as it can be
//! without asking any host.

use std::path::Path;

use fabprov_model::error::{Location, Result};
use minijinja::{Value as Jinja, context};

use super::derived::Derived;
use super::limit::select;
use super::overrides::read_overrides;
use super::playbook::Playbooks;
use super::template::{MOST_RESULTS_KEPT, SharedScope, root_of};
use super::{Graph, Host, Inventory, Scope, Task, suggest, warnings};

/// `--limit`, `--var` and `--local`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub limit: Vec<String>,
    pub vars: Vec<String>,
    pub local: bool,
}

pub struct Project {
    pub inventory: Inventory,
    pub graph: Graph,
    /// The hosts that the command is for, each with what its templates see.
    pub hosts: Vec<(Host, Scope)>,
    /// Its one host is this machine.
    pub is_local: bool,
    /// The suites that `apply` runs.
    pub suites: Vec<(String, Location)>,
    /// What is allowed, and likely a mistake. One line each.
    pub warnings: Vec<String>,
}

impl Project {
    pub fn load(path: &Path, selection: &Selection) -> Result<Self> {
        let inventory = Inventory::load(path, selection.local)?;
        let mut playbooks = Playbooks::load(&inventory.playbooks)?;
        let mut derived = Derived::new(playbooks.derived)?;
        playbooks.tasks.iter_mut().for_each(|task| derived.add_references(task));
        let graph = Graph::new(playbooks.tasks)?;
        let mut base = playbooks.vars;
        base.extend(inventory.vars.clone());
        base.extend(inventory.secrets.clone());
        let overrides = read_overrides(&selection.vars, &base, &inventory, &graph)?;

        let describe = |host: &Host| {
            let fabric_address = host.fabric_address.as_ref().unwrap_or(&host.address);
            context! { name => &host.name, address => &host.address, fabric_address, groups => host.groups.clone() }
        };
        let all = Jinja::from(inventory.hosts.iter().map(describe).collect::<Vec<_>>());
        let shared = SharedScope::new(derived.with_those_that_use(inventory.secrets.keys()));
        let mut scope = |host: &Host| {
            let vars = base
                .iter()
                .chain(&host.vars)
                .chain(&overrides)
                .map(|(name, value)| (name.clone(), value.clone()));
            derived.add_to(Scope::new(vars.collect(), describe(host), all.clone(), shared.clone()))
        };
        let mut chosen = select(&inventory.hosts, &selection.limit)?;
        if selection.local {
            chosen = super::this_machine::choose(chosen, !selection.limit.is_empty())?;
        }
        let hosts = chosen.into_iter().map(|host| (host.clone(), scope(host))).collect();
        let mut suites = inventory.validate.clone().unwrap_or(playbooks.suites);
        let mut seen = std::collections::HashSet::new();
        suites.retain(|(name, _)| seen.insert(name.clone()));
        let warnings = warnings::find(&inventory, &playbooks.documents, &graph);
        let project = Self { inventory, graph, hosts, is_local: selection.local, suites, warnings };
        project.check()?;
        Ok(project)
    }

    pub fn has_secrets(&self) -> bool {
        !self.inventory.secrets.is_empty()
    }

    pub fn uses_a_secret(&self, task: &Task) -> bool {
        task.sensitive || self.inventory.secrets.keys().any(|name| task.uses(name))
    }

    fn check(&self) -> Result<()> {
        let groups = &self.inventory.groups;
        for &id in self.graph.order() {
            let task = &self.graph[id];
            if let Some((group, span)) =
                task.groups.iter().find(|(group, _)| group != "all" && !groups.contains(group))
            {
                let hint = format!(
                    "declare an empty one as [groups.{group}]; {}",
                    suggest(group, groups.iter().map(String::as_str))
                );
                return Err(span
                    .error(format!("task `{}`: the inventory has no group `{group}`", task.name))
                    .hint(hint));
            }
            // Once is enough for all the hosts that give its templates the same values.
            let mut seen: Vec<&Scope> = Vec::new();
            for (host, scope) in self.hosts.iter().filter(|(host, _)| task.is_for(host)) {
                let is_alike = |other: &&Scope| {
                    task.references.iter().all(|(name, _)| scope.agrees_with(other, root_of(name)))
                };
                if seen.iter().any(is_alike) {
                    continue;
                }
                if seen.len() < MOST_RESULTS_KEPT && !task.uses("host") {
                    seen.push(scope);
                }
                let checked = task.unmet_condition(scope).and_then(|unmet| {
                    if unmet.is_none() { task.fill(scope).map(drop) } else { Ok(()) }
                });
                checked.map_err(|error| {
                    error.context(format!("task `{}` for {}", task.name, host.name))
                })?;
            }
        }
        Ok(())
    }
}
