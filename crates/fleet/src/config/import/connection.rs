//! How Ansible reaches one host.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use fabprov_model::error::{Error, Result};
use minijinja::Value as Jinja;
use minijinja::value::Serde;
use toml::{Table, Value};

use super::Draft;
use super::ssh_arguments::SshArguments;
use crate::config::hosts::check_address;
use crate::config::template::{Vars, is_template, render};

/// Each of our keys, and Ansible's names for it.
const SETTINGS: [(&str, [&str; 2]); 4] = [
    ("address", ["ansible_host", "ansible_ssh_host"]),
    ("user", ["ansible_user", "ansible_ssh_user"]),
    ("port", ["ansible_port", "ansible_ssh_port"]),
    ("identity_file", ["ansible_ssh_private_key_file", "ansible_private_key_file"]),
];
/// In the order in which Ansible passes them.
const ARGUMENTS: [&str; 3] =
    ["ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"];
const PLUGIN: &str = "ansible_connection";
const SSH_PLUGINS: [&str; 5] = ["ssh", "smart", "paramiko", "paramiko_ssh", "libssh"];
/// In Ansible a variable may be a template that uses another such.
const MOST_ROUNDS: usize = 4;

pub fn is_connection_variable(name: &str) -> bool {
    name == PLUGIN || ARGUMENTS.contains(&name) || SETTINGS.iter().any(|(_, it)| it.contains(&name))
}

#[derive(Default)]
pub struct Connection {
    pub settings: Table,
    /// Each with the reason.
    pub left_out: Vec<String>,
    /// Ansible reaches it in some other way.
    pub lacks_ssh: bool,
}

pub struct Connections<'a> {
    draft: &'a Draft,
    /// Ansible's `hostvars` and `groups`, made only if a template needs them.
    of_all_hosts: OnceLock<Vars>,
}

impl<'a> Connections<'a> {
    pub fn new(draft: &'a Draft) -> Self {
        Self { draft, of_all_hosts: OnceLock::new() }
    }

    fn context_of(&self, host: &str) -> Vars {
        let mut vars = Vars::new();
        for (name, value) in self.draft.vars_of(host) {
            vars.insert(name.clone(), Serde(value).into());
        }
        vars.entry("ansible_host".into()).or_insert(host.into());
        vars.insert("inventory_hostname".into(), host.into());
        vars
    }

    fn of_all_hosts(&self) -> Vars {
        let names = &self.draft.names;
        let mut groups: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for host in names {
            for group in self.draft.groups_of(host).into_iter().chain(["all"]) {
                groups.entry(group).or_default().push(host);
            }
        }
        let of_host = |host: &String| (host.clone(), Jinja::from_pairs(self.context_of(host)));
        let hostvars = Jinja::from_pairs(names.iter().map(of_host));
        Vars::from([("hostvars".into(), hostvars), ("groups".into(), Serde(groups).into())])
    }

    /// `None` for a template that needs more than the inventory has.
    fn fill(&self, host: &str, value: &Value) -> Option<Value> {
        let Some(text) = value.as_str().filter(|text| is_template(text)) else {
            return Some(value.clone());
        };
        let mut context = self.context_of(host);
        context.extend(self.of_all_hosts.get_or_init(|| self.of_all_hosts()).clone());
        let mut rounds = std::iter::successors(Some(text.to_owned()), |it| render(it, &context));
        rounds.by_ref().take(MOST_ROUNDS).find(|text| !is_template(text)).map(Value::from)
    }

    pub fn of(&self, host: &str) -> Result<Connection> {
        let mut latest = BTreeMap::new();
        for (name, value) in self.draft.vars_of(host).filter(|(it, _)| is_connection_variable(it)) {
            let ours = SETTINGS.iter().find(|(_, names)| names.contains(&name.as_str()));
            latest.insert(ours.map_or(name.as_str(), |(ours, _)| ours), (name, value));
        }
        let (mut connection, mut known) = (Connection::default(), Table::new());
        for (key, (name, value)) in latest {
            match self.fill(host, value) {
                Some(value) if value.to_string().contains("$ANSIBLE_VAULT") => {
                    connection.left_out.push(format!("{name}: it is encrypted; set it by hand"));
                }
                Some(value) if value.as_str() == Some("") => {}
                Some(value) => drop(known.insert(key.into(), value)),
                None if key == "address" => drop(known.insert(key.into(), value.clone())),
                None => connection.left_out.push(format!(
                    "{name}: its template needs more than the inventory has; set it by hand"
                )),
            }
        }
        let text = |key: &str| known.get(key).and_then(Value::as_str);
        connection.judge_plugin(text(PLUGIN));
        if let Some(address) = text("address").filter(|_| !connection.lacks_ssh) {
            check_address(address).map_err(|error| {
                Error::new(format!("the address of {host}: {error}"))
                    .hint("fill it in, and import again")
            })?;
        }
        for (key, _) in SETTINGS {
            connection.settings.extend(known.get(key).map(|value| (key.into(), value.clone())));
        }
        connection.add_arguments(&ARGUMENTS.map(|name| text(name).unwrap_or_default()).join(" "));
        Ok(connection)
    }
}

impl Connection {
    fn judge_plugin(&mut self, plugin: Option<&str>) {
        let how = match plugin.and_then(|name| name.rsplit('.').next()) {
            None => return,
            Some(name) if SSH_PLUGINS.contains(&name) => return,
            Some("local") => "Ansible's connection is local, to the machine that it runs on".into(),
            Some(name) => format!("Ansible connects through `{name}`"),
        };
        self.lacks_ssh = true;
        self.left_out.push(format!(
            "{how}, and not by SSH; to log in over SSH, uncomment the table in the inventory"
        ));
    }

    fn add_arguments(&mut self, text: &str) {
        let SshArguments { settings, left_out, jump_key } = SshArguments::read(text);
        self.left_out.extend(left_out);
        for (key, value) in settings {
            if key == "identity_file" && self.settings.get(&key).is_some_and(|own| *own != value) {
                self.left_out.push(format!("the second key {value}: put it in ~/.ssh/config"));
            }
            self.settings.entry(key).or_insert(value);
        }
        // A jump host is offered the key of the host behind it, and each is offered ssh's own.
        if let Some(key) = jump_key.map(Value::from)
            && *self.settings.entry("identity_file").or_insert(key.clone()) != key
        {
            self.left_out.push(format!(
                "the jump host's key {key}: give it as that host's IdentityFile in ~/.ssh/config"
            ));
        }
    }
}
