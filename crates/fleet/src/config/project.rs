//! An inventory with its playbooks and the command line's choices, checked as far as it can be
//! without asking any host.

use std::collections::HashSet;
use std::path::Path;

use fabprov_model::error::{Location, Result};
use minijinja::Value as Jinja;

use super::groups::joined;
use super::limit::select;
use super::overrides::read_overrides;
use super::template::{MOST_RESULTS_KEPT, SharedScope, describe_host, root_of};
use super::{
    Graph, Host, Inventory, Scope, Tags, Task, claims, lineup, once, suggest, this_machine,
    warnings,
};

/// What the command line chooses.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub limit: Vec<String>,
    pub vars: Vec<String>,
    pub tags: Tags,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Place {
    #[default]
    Hosts,
    /// This machine, which has to be one of the inventory's hosts if that lists any.
    Local,
    /// This machine, whether it is listed or not.
    LocalIfUnlisted,
}

pub struct Project {
    pub inventory: Inventory,
    /// The hosts that the command is for, each with what its templates see.
    pub hosts: Vec<(Host, Scope)>,
    /// Its one host is this machine.
    pub is_local: bool,
    /// Its hosts are the nodes that a scheduler listed.
    pub has_adopted: bool,
    /// What is allowed, and likely a mistake. One line each.
    pub warnings: Vec<String>,
    /// One for each list of playbooks, the inventory's own first.
    graphs: Vec<Graph>,
    /// Those that each list declares.
    suites: Vec<Vec<(String, Location)>>,
    limit: Vec<String>,
}

impl Project {
    pub fn load(path: &Path, selection: &Selection) -> Result<Self> {
        let is_local = selection.place != Place::Hosts;
        let mut inventory = Inventory::load(path, is_local)?;
        if selection.place == Place::LocalIfUnlisted && selection.limit.is_empty() {
            this_machine::add_unless_listed(&mut inventory.hosts);
        }
        let (mut graphs, mut lineups) = lineup::load_all(&mut inventory)?;
        for lineup in &mut lineups {
            lineup.vars.extend(inventory.vars.clone());
            lineup.vars.extend(inventory.secrets.clone());
        }
        let known = lineups.iter().rev().flat_map(|lineup| lineup.vars.clone()).collect();
        let overrides = read_overrides(&selection.vars, &known, &inventory, &graphs)?;
        once::choose_hosts(&mut graphs, &inventory.hosts)?;
        selection.tags.apply(&mut graphs)?;

        let describe = |host| Jinja::from_pairs(describe_host(host));
        let all = Jinja::from(inventory.hosts.iter().map(describe).collect::<Vec<_>>());
        let secret_names = lineups
            .iter()
            .flat_map(|lineup| lineup.derived.with_those_that_use(inventory.secrets.keys()));
        let shared = SharedScope::new(secret_names.collect());
        // A scheduler's nodes are chosen once they are known.
        let limit = if inventory.hosts.is_empty() { &[][..] } else { &selection.limit };
        let mut chosen = select(&inventory.hosts, limit)?;
        if is_local {
            chosen = this_machine::choose(chosen, !selection.limit.is_empty())?;
        }
        let mut hosts = Vec::new();
        for host in chosen {
            let lineup = &mut lineups[host.lineup];
            let vars = lineup.vars.iter().chain(&host.vars).chain(&overrides);
            let vars = vars.map(|(name, value)| (name.clone(), value.clone())).collect();
            let scope = Scope::new(vars, describe(host), all.clone(), shared.clone());
            hosts.push((host.clone(), lineup.derived.add_to(scope)));
        }
        let documents: Vec<_> = lineups.iter().flat_map(|it| it.documents.clone()).collect();
        let warnings = warnings::find(&inventory, &documents, &graphs);
        let suites = lineups.into_iter().map(|lineup| lineup.suites).collect();
        let limit = selection.limit.clone();
        let project = Self {
            inventory,
            hosts,
            is_local,
            has_adopted: false,
            warnings,
            graphs,
            suites,
            limit,
        };
        for hook in project.inventory.hooks.all() {
            project.hosts.iter().try_for_each(|(_, scope)| hook.script(scope).map(drop))?;
        }
        project.graphs.iter().flat_map(Graph::tasks).try_for_each(|it| project.check_groups(it))?;
        (0..project.graphs.len()).try_for_each(|lineup| project.check_templates(lineup))?;
        claims::check(&project)?;
        Ok(project)
    }

    /// Makes a scheduler's nodes the hosts. They are only looked at, so their templates see nothing.
    pub fn adopt<'a>(
        &mut self,
        nodes: impl Iterator<Item = (&'a String, &'a String, Option<String>)>,
    ) -> Result<()> {
        self.inventory.hosts =
            nodes.map(|(name, address, unit)| Host { unit, ..Host::bare(name, address) }).collect();
        self.has_adopted = true;
        let scope = Scope::new([].into(), Jinja::UNDEFINED, Jinja::UNDEFINED, Default::default());
        let chosen = select(&self.inventory.hosts, &self.limit)?;
        self.hosts = chosen.into_iter().map(|host| (host.clone(), scope.clone())).collect();
        Ok(())
    }

    pub fn graph_of(&self, host: &Host) -> &Graph {
        &self.graphs[host.lineup]
    }

    /// The inventory's own comes first.
    pub fn graphs(&self) -> &[Graph] {
        &self.graphs
    }

    /// The suites that the host's groups choose, if any does.
    pub fn suites_of_groups(&self, host: &Host) -> Option<Vec<(String, Location)>> {
        joined(&self.inventory.group_tables, &host.groups, |group| &group.validate)
    }

    /// The suites of a host whose groups choose none; with no host, of the inventory as a whole.
    pub fn usual_suites(&self, host: Option<&Host>) -> &[(String, Location)] {
        let declared = &self.suites[host.map_or(0, |host| host.lineup)];
        self.inventory.validate.as_ref().unwrap_or(declared)
    }

    /// Those of the inventory that the command is not for.
    pub fn hosts_left_out(&self) -> Vec<&Host> {
        let chosen: HashSet<_> = self.hosts.iter().map(|(host, _)| &host.name).collect();
        self.inventory.hosts.iter().filter(|host| !chosen.contains(&host.name)).collect()
    }

    pub fn has_secrets(&self) -> bool {
        !self.inventory.secrets.is_empty()
    }

    pub fn uses_a_secret(&self, task: &Task) -> bool {
        task.sensitive || self.inventory.secrets.keys().any(|name| task.uses(name))
    }

    fn check_groups(&self, task: &Task) -> Result<()> {
        let groups = &self.inventory.groups;
        let is_unknown = |name: &String| name != "all" && !groups.contains(name);
        let Some((group, span)) = task.groups.iter().find(|(name, _)| is_unknown(name)) else {
            return Ok(());
        };
        let others = suggest(group, groups.iter().map(String::as_str));
        Err(span
            .error(format!("task `{}`: the inventory has no group `{group}`", task.name))
            .hint(format!("declare an empty one as [groups.{group}]; {others}")))
    }

    fn check_templates(&self, lineup: usize) -> Result<()> {
        for task in self.graphs[lineup].tasks().filter(|task| !task.is_left_out) {
            // Once is enough for all the hosts that give its templates the same values.
            let mut seen: Vec<&Scope> = Vec::new();
            let has_it = |host: &Host| host.lineup == lineup && task.is_for(host);
            for (host, scope) in self.hosts.iter().filter(|(host, _)| has_it(host)) {
                let is_alike = |other: &&Scope| {
                    task.references.iter().all(|(name, _)| scope.agrees_with(other, root_of(name)))
                };
                if seen.iter().any(is_alike) {
                    continue;
                }
                if seen.len() < MOST_RESULTS_KEPT && !task.uses("host") {
                    seen.push(scope);
                }
                task.known_steps(scope).map_err(|error| {
                    error.context(format!("task `{}` for {}", task.name, host.name))
                })?;
            }
        }
        Ok(())
    }
}
