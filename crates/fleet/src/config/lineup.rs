//! A list of playbooks, with all that they declare. Groups may have their own, so a project has
//! one lineup for each distinct list.

use fabprov_model::error::{Location, Result};

use super::derived::Derived;
use super::document::{Node, Span};
use super::groups::joined;
use super::playbook::Playbooks;
use super::template::Vars;
use super::{Graph, Inventory};

pub struct Lineup {
    pub vars: Vars,
    pub derived: Derived,
    pub suites: Vec<(String, Location)>,
    /// Those of the user's own files.
    pub documents: Vec<Node>,
}

fn load(names: &[(String, Span)], inventory: &Inventory) -> Result<(Graph, Lineup)> {
    let Playbooks { mut tasks, vars, derived, suites, documents, .. } = Playbooks::load(names)?;
    let derived = Derived::new(derived)?;
    let secret_names = derived.with_those_that_use(inventory.secrets.keys());
    for task in &mut tasks {
        derived.add_references(task);
        // What a filter makes of an item would not be masked.
        task.sensitive |= secret_names.iter().any(|name| task.loop_uses(name));
    }
    Ok((Graph::new(tasks)?, Lineup { vars, derived, suites, documents }))
}

/// The inventory's own comes first. Each host is told which is its own.
pub fn load_all(inventory: &mut Inventory) -> Result<(Vec<Graph>, Vec<Lineup>)> {
    let mut lists = vec![inventory.playbooks.clone()];
    for host in &mut inventory.hosts {
        let Some(own) = joined(&inventory.group_tables, &host.groups, |it| &it.playbooks) else {
            continue;
        };
        let is_same =
            |list: &Vec<(String, Span)>| list.iter().map(|it| &it.0).eq(own.iter().map(|it| &it.0));
        host.lineup = lists.iter().position(is_same).unwrap_or_else(|| {
            lists.push(own);
            lists.len() - 1
        });
    }
    lists.iter().map(|names| load(names, inventory)).collect()
}
