//! A new inventory, from names or from another tool's list of hosts.

mod connection;
mod ini;
mod read;
mod ssh_arguments;
mod var_folders;
mod write;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fabprov_model::error::{Error, Result};
use toml::{Table, Value};

use super::document::Source;
use super::hosts::{MAX_HOSTS, expand_hosts, split_host_list};

/// Hosts, groups and variables as Ansible has them.
#[derive(Default)]
pub struct Draft {
    /// In the order of their first mention.
    names: Vec<String>,
    host_vars: BTreeMap<String, Table>,
    groups: BTreeMap<String, Group>,
    /// What a reader could not carry over, each with the reason.
    left_out: BTreeSet<String>,
    /// The hosts are another tool's, and so may be at work.
    is_imported: bool,
}

#[derive(Default)]
struct Group {
    hosts: BTreeSet<String>,
    children: BTreeSet<String>,
    vars: Table,
    /// From `group_vars/`. They win over what the inventory itself gives any group.
    file_vars: Table,
}

fn read_text(path: &Path) -> Result<Arc<Source>> {
    let saved = Source::read(path)?;
    let text = saved.text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    Ok(Arc::new(Source { name: saved.name.clone(), folder: "".into(), text }))
}

impl Draft {
    /// `[user@]host[:port]`, where the host may hold ranges; or several, with commas between.
    pub fn add_login(&mut self, logins: &str) -> Result<()> {
        self.add_hosts(logins, "all", Table::new())
    }

    fn add_hosts(&mut self, logins: &str, group: &str, vars: Table) -> Result<()> {
        split_host_list(logins).try_for_each(|login| self.add_range(login, group, vars.clone()))
    }

    fn add_range(&mut self, login: &str, group: &str, mut vars: Table) -> Result<()> {
        let (user, mut pattern) =
            login.rsplit_once('@').map_or((None, login), |(user, host)| (Some(user), host));
        vars.extend(user.map(|user| ("ansible_user".into(), user.into())));
        if let Some((host, port)) =
            pattern.rsplit_once(':').filter(|_| pattern.parse::<std::net::Ipv6Addr>().is_err())
            && let Ok(port) = port.parse::<u16>()
        {
            vars.entry("ansible_port").or_insert(Value::Integer(port.into()));
            pattern = host;
        }
        let bracketed = pattern.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        for name in expand(
            bracketed
                .filter(|inner| inner.parse::<std::net::Ipv6Addr>().is_ok())
                .unwrap_or(pattern),
        )? {
            if !self.host_vars.contains_key(&name) {
                self.names.push(name.clone());
            }
            self.host_vars.entry(name.clone()).or_default().extend(vars.clone());
            self.group(group).hosts.insert(name);
        }
        match self.names.len() > MAX_HOSTS {
            true => Err(Error::new(format!("it is over the limit of {MAX_HOSTS} hosts"))),
            false => Ok(()),
        }
    }

    fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    /// `all`, and then the host's groups.
    fn layers_of(&self, host: &str) -> Vec<&Group> {
        let own = self.groups_of(host);
        let names = ["all"].into_iter().chain(own.is_empty().then_some("ungrouped")).chain(own);
        names.filter_map(|name| self.groups.get(name)).collect()
    }

    /// A host's variables, in Ansible's order: the later wins.
    fn vars_of(&self, host: &str) -> impl Iterator<Item = (&String, &Value)> {
        let groups = self.layers_of(host);
        let from_files = groups.clone().into_iter().map(|group| &group.file_vars);
        let tables = groups.into_iter().map(|group| &group.vars).chain(from_files);
        tables.chain(self.host_vars.get(host)).flatten()
    }

    /// A group before its children, as a child's variables win.
    fn groups_of(&self, host: &str) -> Vec<&str> {
        let direct = self.groups.iter().filter(|(_, group)| group.hosts.contains(host));
        let mut level: BTreeSet<_> = direct.map(|(name, _)| name.as_str()).collect();
        let mut found: Vec<&str> = Vec::new();
        // Groups that contain each other would never end.
        for _ in 0..self.groups.len() {
            found.retain(|name| !level.contains(name));
            found.splice(0..0, level.iter().copied());
            let parents = self.groups.iter().filter(|(_, group)| {
                group.children.iter().any(|child| level.contains(child.as_str()))
            });
            level = parents.map(|(name, _)| name.as_str()).collect();
            if level.is_empty() {
                break;
            }
        }
        found.retain(|name| !["all", "ungrouped"].contains(name));
        // It is a group like any other only where it sets variables.
        let sets_variables = |group: &Group| {
            group.vars.keys().chain(group.file_vars.keys()).any(|it| !it.starts_with("ansible_"))
        };
        if found.is_empty() && self.groups.get("ungrouped").is_some_and(sets_variables) {
            found.push("ungrouped");
        }
        found
    }
}

/// Also Ansible's `[a:f]` and `[1:9:2]`.
fn expand(pattern: &str) -> Result<Vec<String>> {
    let range =
        pattern.split_once('[').and_then(|(before, rest)| Some((before, rest.split_once(']')?)));
    let Some((before, (range, after))) = range else { return expand_hosts(pattern) };
    let (bounds, step) = match range.rsplit_once(':') {
        Some((bounds, step)) if bounds.contains(':') => (bounds, step.parse().unwrap_or(1).max(1)),
        _ => (range, 1),
    };
    let items = match bounds.chars().collect::<Vec<_>>()[..] {
        [first, ':', last] if first.is_ascii_alphabetic() && last.is_ascii_alphabetic() => {
            (first..=last).map(String::from).collect()
        }
        _ => expand_hosts(&format!("[{bounds}]"))?,
    };
    let mut names = Vec::new();
    for item in items.iter().step_by(step) {
        names.extend(expand(&format!("{before}{item}{after}"))?);
        if names.len() > MAX_HOSTS {
            return Err(Error::new(format!(
                "the range in {pattern:?} is over the limit of {MAX_HOSTS} hosts"
            )));
        }
    }
    Ok(names)
}
