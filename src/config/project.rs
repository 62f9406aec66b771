//! An inventory with its playbooks and the command line's choices, checked as far as it can be
//! without asking any host.

use std::path::Path;
use std::sync::Arc;

use minijinja::{Value as Jinja, context};
use wildmatch::WildMatch;

use super::document::{Node, Source, Value};
use super::playbook::Playbooks;
use super::template::{Vars, check_variable_name, is_under, to_jinja};
use super::{Graph, Host, Inventory, Scope, Task, expand_hosts, suggest};
use crate::error::{Error, Location, Result};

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
        let scope = |host: &Host| {
            let vars = base
                .iter()
                .chain(&host.vars)
                .chain(&overrides)
                .map(|(name, value)| (name.clone(), value.clone()));
            Scope::new(vars.collect(), describe(host), all.clone())
        };
        let hosts = select(&inventory.hosts, &selection.limit)?
            .into_iter()
            .map(|host| (host.clone(), scope(host)))
            .collect();
        let mut suites = inventory.validate.clone().unwrap_or(playbooks.suites);
        let mut seen = std::collections::HashSet::new();
        suites.retain(|(name, _)| seen.insert(name.clone()));
        let project = Self { inventory, graph, hosts, suites };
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
            // A task with no templates is the same everywhere.
            let hosts = self
                .hosts
                .iter()
                .filter(|(host, _)| task.is_for(host))
                .take(if task.references.is_empty() { 1 } else { usize::MAX });
            for (host, scope) in hosts {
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

/// A value is text, unless the variable that it replaces is not, or it is plainly a boolean, a
/// whole number or a list. So a commit such as `1e10` or a version such as `2.10` stays as typed.
fn read_overrides(
    assignments: &[String],
    base: &Vars,
    inventory: &Inventory,
    graph: &Graph,
) -> Result<Vars> {
    let mut overrides = Vars::new();
    for assignment in assignments {
        let (name, text) = assignment.split_once('=').ok_or_else(|| {
            Error::new(format!("--var {assignment} has no value")).hint("write --var KEY=VALUE")
        })?;
        check_variable_name(name)?;
        if inventory.secrets.contains_key(name) {
            crate::secrets::add(text);
        }
        let current =
            base.get(name).or_else(|| inventory.hosts.iter().find_map(|host| host.vars.get(name)));
        let mut references = graph.order().iter().flat_map(|id| &graph[*id].references);
        if current.is_none() && !references.any(|(reference, _)| is_under(reference, name)) {
            return Err(Error::new(format!(
                "--var {name}: no playbook has or uses such a variable"
            ))
            .hint(suggest(name, base.keys().map(String::as_str))));
        }
        let source = Arc::new(Source {
            name: "--var".into(),
            folder: "".into(),
            text: format!("value = {text}"),
        });
        let typed = Node::parse(&source).ok().and_then(|table| table.get("value").cloned()).filter(
            |node| match &node.value {
                _ if current.is_some_and(|value| value.as_str().is_some()) => false,
                Value::Integer(number, _) => number.to_string() == text,
                Value::Float(..) => current.is_some(),
                Value::Text(_) => false,
                _ => true,
            },
        );
        overrides.insert(name.into(), typed.map_or(text.into(), |node| to_jinja(&node)));
    }
    Ok(overrides)
}

/// Each item of a limit is a host, a group, a range or a pattern with `*`.
fn select<'a>(hosts: &'a [Host], limits: &[String]) -> Result<Vec<&'a Host>> {
    let mut chosen = vec![limits.is_empty(); hosts.len()];
    let mut in_range = false;
    let mut is_separator = |c: char| {
        in_range = c == '[' || (in_range && c != ']');
        c == ',' && !in_range
    };
    let items: Vec<_> = limits
        .iter()
        .flat_map(|limit| limit.split(&mut is_separator).collect::<Vec<_>>())
        .map(str::trim)
        .collect();
    for item in items {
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
