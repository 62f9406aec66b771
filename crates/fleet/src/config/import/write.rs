//! A draft as the text of an inventory, inside the comments of the example.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::system::text::is_plain_name;
use fabprov_model::error::Result;
use toml::{Table, Value};

use super::connection::{Connections, is_connection_variable};
use super::{Draft, Group};
use crate::config::host_list;
use crate::config::template::check_variable_name;

const EXAMPLE: &str = include_str!("../../../inventory.example.toml");
const HOSTS_BEGIN: &str = "# The hosts.\n";

const EXAMPLE_PLAYBOOKS: &str = "playbooks = [\"deepep\"]
";
const NO_PLAYBOOKS: &str =
    "# These hosts were imported and may be at work, so they have none. \"deepep\" reboots hosts.
\
                            playbooks = []
";

pub struct Written {
    pub text: String,
    pub hosts: usize,
    /// What could not be carried over, each with the reason.
    pub left_out: Vec<String>,
}

fn key(name: &str) -> String {
    if is_plain_name(name, "_-") { name.into() } else { Value::from(name).to_string() }
}

fn lines(table: &Table) -> String {
    table.iter().map(|(name, value)| format!("{} = {value}\n", key(name))).collect()
}

fn own_vars(vars: &Table, left_out: &mut BTreeSet<String>) -> Table {
    let mut kept = vars.clone();
    kept.retain(|name, value| {
        let text = value.to_string();
        let why = match name {
            _ if is_connection_variable(name) => return false,
            _ if text.contains("$ANSIBLE_VAULT") => {
                "it is encrypted; name its source under [secrets]"
            }
            _ if text.contains("{{") || text.contains("{%") => {
                "it is a template; put it under a playbook's [derived]"
            }
            "ansible_group_priority" => "a host's later group wins, so order its `groups` by hand",
            _ if name.starts_with("ansible_") && name.contains("pass") => {
                "logins use keys, and sudo's password is asked for"
            }
            _ if name.starts_with("ansible_") => "only Ansible needs it",
            _ if name.to_lowercase().starts_with("ansible_") => {
                "Ansible's settings are in lower case, so it has no effect there either"
            }
            _ if check_variable_name(name).is_err() => "it can't be the name of a variable",
            _ => return true,
        };
        left_out.insert(format!("{name}: {why}"));
        false
    });
    kept
}

impl Group {
    fn all_vars(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.vars.iter().chain(&self.file_vars)
    }
}

fn table<'a>(vars: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Table {
    vars.into_iter().map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Draft {
    /// Its own, and any that Ansible's order of groups and files gives another value than ours.
    fn vars_to_write(&self, host: &str) -> Table {
        let ours: BTreeMap<_, _> =
            self.layers_of(host).into_iter().flat_map(Group::all_vars).collect();
        let mut theirs: BTreeMap<_, _> = self.vars_of(host).collect();
        let own = &self.host_vars[host];
        theirs.retain(|name, value| !own.contains_key(*name) && ours.get(name) != Some(value));
        table(own.iter().chain(theirs))
    }

    /// All before the hosts' tables.
    fn head(&self, common: &Table, left_out: &mut BTreeSet<String>) -> String {
        let mut text = EXAMPLE.split_once(HOSTS_BEGIN).unwrap_or_default().0.to_owned();
        if self.is_imported {
            text = text.replacen(EXAMPLE_PLAYBOOKS, NO_PLAYBOOKS, 1);
        }
        text = text.replacen("\n[ssh]\n", &format!("\n[ssh]\n{}", lines(common)), 1);
        for (name, group) in &self.groups {
            let vars = lines(&own_vars(&table(group.all_vars()), left_out));
            if name == "all" {
                text = text.replacen("\n[vars]\n", &format!("\n[vars]\n{vars}"), 1);
            } else if !vars.is_empty() {
                text += &format!("[groups.{}.vars]\n{vars}\n", key(name));
            }
        }
        text + HOSTS_BEGIN
    }

    pub fn write(&self) -> Result<Written> {
        if self.names.is_empty() {
            return Ok(Written { text: EXAMPLE.into(), hosts: 0, left_out: Vec::new() });
        }
        let reader = Connections::new(self);
        let connections = self.names.iter().map(|it| reader.of(it)).collect::<Result<Vec<_>>>()?;
        let over_ssh: Vec<_> = connections.iter().filter(|it| !it.lacks_ssh).collect();
        let mut common = over_ssh.first().map(|it| it.settings.clone()).unwrap_or_default();
        common.retain(|name, value| {
            name != "address" && over_ssh.iter().all(|own| own.settings.get(name) == Some(value))
        });

        let mut left_out = self.left_out.clone();
        let mut text = self.head(&common, &mut left_out);
        let mut affected: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
        for (host, connection) in self.names.iter().zip(&connections) {
            let mut settings = connection.settings.clone();
            settings.retain(|name, value| common.get(name) != Some(value));
            let groups = self.groups_of(host);
            let vars = own_vars(&self.vars_to_write(host), &mut left_out);
            settings.extend((!groups.is_empty()).then(|| ("groups".into(), groups.into())));
            settings.extend((!vars.is_empty()).then(|| ("vars".into(), vars.into())));
            let comment = if connection.lacks_ssh { "# " } else { "" };
            text.push('\n');
            for line in format!("[hosts.{}]\n{}", key(host), lines(&settings)).lines() {
                text += &format!("{comment}{line}\n");
            }
            for what in connection.left_out.iter().collect::<BTreeSet<_>>() {
                affected.entry(what).or_default().push(host);
            }
        }
        left_out
            .extend(affected.iter().map(|(what, hosts)| format!("{}: {what}", host_list(hosts))));
        Ok(Written { text, hosts: over_ssh.len(), left_out: left_out.into_iter().collect() })
    }
}
