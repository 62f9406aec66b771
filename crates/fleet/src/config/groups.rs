//! The `[groups.NAME]` tables.

use fabprov_model::error::{Location, Result};

use super::document::{Node, Span};
use super::expand_hosts;
use super::template::{Vars, read_vars};

pub(super) const KEYS: &[&str] = &["vars", "hosts", "playbooks", "validate"];

pub struct Group {
    pub name: String,
    pub vars: Vars,
    pub hosts: Vec<String>,
    /// For its hosts, these replace the inventory's own lists.
    pub playbooks: Option<Vec<(String, Span)>>,
    pub validate: Option<Vec<(String, Location)>>,
}

/// The suites that a table's `validate` key names, if it has that key.
pub fn read_suites(table: &Node) -> Result<Option<Vec<(String, Location)>>> {
    let names = table.names("validate")?.into_iter();
    Ok(table.get("validate").map(|_| names.map(|(name, span)| (name, span.location())).collect()))
}

pub fn read_groups(root: &Node) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    for entry in root.entries_of("groups")? {
        let table = &entry.node;
        table.only_keys(KEYS)?;
        let mut hosts = Vec::new();
        for (list, span) in table.names("hosts")? {
            hosts.extend(expand_hosts(&list).map_err(|error| error.at(span.location()))?);
        }
        groups.push(Group {
            name: entry.key.clone(),
            vars: read_vars(table)?,
            playbooks: table.get("playbooks").map(|_| table.names("playbooks")).transpose()?,
            validate: read_suites(table)?,
            hosts,
        });
    }
    Ok(groups)
}

/// The lists of all the host's groups that have one, joined. `None` if none has.
pub fn joined<T: Clone>(
    groups: &[Group],
    of_host: &[String],
    list: impl Fn(&Group) -> &Option<Vec<T>>,
) -> Option<Vec<T>> {
    let own = groups.iter().filter(|group| of_host.contains(&group.name));
    own.filter_map(|group| list(group).clone()).reduce(|all, more| [all, more].concat())
}
