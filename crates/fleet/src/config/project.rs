//! An inventory with its playbooks and the command line's choices, checked as far as it can be
//! without asking any host.

use std::path::Path;

use fabprov_model::error::{Error, Location, Result};
use minijinja::{Value as Jinja, context};
use wildmatch::WildMatch;

use super::hosts::split_host_list;
use super::overrides::read_overrides;
use super::playbook::Playbooks;
use super::template::{MOST_RESULTS_KEPT, SharedScope, root_of};
use super::{Graph, Host, Inventory, Scope, Task, expand_hosts, suggest, warnings};

/// `--limit` and `--var`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub limit: Vec<String>,
    pub vars: Vec<String>,
}

pub struct Project {
    pub inventory: Inventory,
    pub graph: Graph,
    /// The hosts that the command is for, each with what its templates see.
    pub hosts: Vec<(Host, Scope)>,
    /// The suites that `apply` runs.
    pub suites: Vec<(String, Location)>,
    /// What is allowed, and likely a mistake. One line each.
    pub warnings: Vec<String>,
}

impl Project {
    pub fn load(path: &Path, selection: &Selection) -> Result<Self> {
        let inventory = Inventory::load(path)?;
        let playbooks = Playbooks::load(&inventory.playbooks)?;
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
        let shared = SharedScope::new(inventory.secrets.keys().cloned().collect());
        let scope = |host: &Host| {
            let vars = base
                .iter()
                .chain(&host.vars)
                .chain(&overrides)
                .map(|(name, value)| (name.clone(), value.clone()));
            Scope::new(vars.collect(), describe(host), all.clone(), shared.clone())
        };
        let hosts = select(&inventory.hosts, &selection.limit)?
            .into_iter()
            .map(|host| (host.clone(), scope(host)))
            .collect();
        let mut suites = inventory.validate.clone().unwrap_or(playbooks.suites);
        let mut seen = std::collections::HashSet::new();
        suites.retain(|(name, _)| seen.insert(name.clone()));
        let warnings = warnings::find(&inventory, &playbooks.documents, &graph);
        let project = Self { inventory, graph, hosts, suites, warnings };
        project.check()?;
        Ok(project)
    }

    pub fn has_secrets(&self) -> bool {
        !self.inventory.secrets.is_empty()
    }

    pub fn uses_a_secret(&self, task: &Task) -> bool {
        self.inventory.secrets.keys().any(|name| task.uses(name))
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

/// Each item of a limit is a host, a group, a range or a pattern with `*`.
fn select<'a>(hosts: &'a [Host], limits: &[String]) -> Result<Vec<&'a Host>> {
    let mut chosen = vec![limits.is_empty(); hosts.len()];
    for item in limits.iter().flat_map(|limit| split_host_list(limit)) {
        for name in if item.contains('[') { expand_hosts(item)? } else { vec![item.to_owned()] } {
            let pattern = WildMatch::new(&name);
            let matching: Vec<_> = (0..hosts.len())
                .filter(|&index| {
                    pattern.matches(&hosts[index].name) || hosts[index].groups.contains(&name)
                })
                .collect();
            if matching.is_empty() {
                let known = hosts
                    .iter()
                    .flat_map(|host| host.groups.iter().chain([&host.name]))
                    .map(String::as_str);
                return Err(Error::new(format!("--limit: no host or group matches `{name}`"))
                    .hint(suggest(&name, known.collect::<std::collections::BTreeSet<_>>())));
            }
            matching.into_iter().for_each(|index| chosen[index] = true);
        }
    }
    Ok(hosts.iter().zip(chosen).filter_map(|(host, chosen)| chosen.then_some(host)).collect())
}
