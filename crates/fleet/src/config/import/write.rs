//! A draft as the text of an inventory, inside the comments of the example.

use std::collections::BTreeSet;

use fabprov_host::system::text::is_plain_name;
use fabprov_model::error::{Error, Result};
use toml::{Table, Value};

use super::Draft;
use crate::config::hosts::check_address;
use crate::config::template::check_variable_name;

const EXAMPLE: &str = include_str!("../../../inventory.example.toml");
const HOSTS_BEGIN: &str = "# The hosts.\n";

/// Each of our keys, and Ansible's names for it.
const CONNECTION: [(&str, [&str; 2]); 4] = [
    ("address", ["ansible_host", "ansible_ssh_host"]),
    ("user", ["ansible_user", "ansible_ssh_user"]),
    ("port", ["ansible_port", "ansible_ssh_port"]),
    ("identity_file", ["ansible_ssh_private_key_file", "ansible_private_key_file"]),
];
const SSH_ARGUMENTS: [&str; 2] = ["ansible_ssh_common_args", "ansible_ssh_extra_args"];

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

/// From `-J HOST`, `ProxyJump=HOST`, or the usual `ProxyCommand="ssh -W %h:%p HOST"`.
fn jump_in(arguments: &str) -> Option<String> {
    let words = shlex::split(arguments)?;
    words.iter().zip(words.iter().skip(1).map(Some).chain([None])).find_map(|(word, next)| {
        let (option, value) =
            word.trim_start_matches("-o").split_once(['=', ' ']).unwrap_or((word, ""));
        let proxy: Vec<_> =
            value.split_whitespace().filter(|word| !["-q", "-W", "%h:%p"].contains(word)).collect();
        match (option, &proxy[..]) {
            ("-J", _) => next.cloned(),
            ("ProxyJump", [host]) | ("ProxyCommand", ["ssh", host]) => Some((*host).to_owned()),
            _ => None,
        }
    })
}

fn connection(vars: &Table) -> Table {
    let find = |names: [&str; 2]| names.into_iter().find_map(|name| vars.get(name));
    let mut settings: Table = CONNECTION
        .into_iter()
        .filter_map(|(ours, names)| Some((ours.into(), find(names)?.clone())))
        .collect();
    let jump = SSH_ARGUMENTS.iter().find_map(|name| jump_in(vars.get(*name)?.as_str()?));
    settings.extend(jump.map(|jump| ("jump".into(), jump.into())));
    settings
}

fn own_vars(vars: &Table, left_out: &mut BTreeSet<String>) -> Table {
    let mut kept = vars.clone();
    kept.retain(|name, value| {
        let text = value.to_string();
        let is_connection = CONNECTION.iter().any(|(_, names)| names.contains(&name));
        let why = match name {
            _ if text.contains("$ANSIBLE_VAULT") => {
                "it is encrypted; name its source under [secrets]"
            }
            _ if text.contains("{{") => "it is a template, and variables here are plain values",
            _ if is_connection => return false,
            _ if SSH_ARGUMENTS.contains(&name) => {
                "only a jump host is taken from it; put other options in ~/.ssh/config"
            }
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

impl Draft {
    fn connection_of(&self, host: &str) -> Result<Table> {
        let groups = ["all", "ungrouped"]
            .into_iter()
            .filter(|name| *name == "all" || self.groups_of(host).is_empty());
        let inherited = groups
            .chain(self.groups_of(host))
            .filter_map(|name| self.groups.get(name))
            .map(|group| &group.vars);
        let mut settings: Table =
            inherited.chain([&self.host_vars[host]]).flat_map(connection).collect();
        if let Some(address) = settings.get("address").and_then(Value::as_str) {
            check_address(address).map_err(|error| {
                Error::new(format!("the address of {host}: {error}"))
                    .hint("fill it in, and import again")
            })?;
        }
        settings.retain(|_, value| !value.to_string().contains("{{"));
        Ok(settings)
    }

    pub fn write(&self) -> Result<Written> {
        let mut connections =
            self.names.iter().map(|host| self.connection_of(host)).collect::<Result<Vec<_>>>()?;
        let Some(mut common) = connections.first().cloned() else {
            return Ok(Written { text: EXAMPLE.into(), hosts: 0, left_out: Vec::new() });
        };
        common.retain(|name, value| {
            name != "address" && connections.iter().all(|own| own.get(name) == Some(value))
        });

        let mut left_out = self.left_out.clone();
        let of_all = self
            .groups
            .get("all")
            .map(|all| own_vars(&all.vars, &mut left_out))
            .unwrap_or_default();
        let mut text = EXAMPLE.split_once(HOSTS_BEGIN).unwrap_or_default().0.to_owned();
        for (header, table) in [("\n[vars]\n", &of_all), ("\n[ssh]\n", &common)] {
            text = text.replacen(header, &format!("{header}{}", lines(table)), 1);
        }
        for (name, group) in self.groups.iter().filter(|(name, _)| *name != "all") {
            let vars = own_vars(&group.vars, &mut left_out);
            if !vars.is_empty() {
                text += &format!("[groups.{}.vars]\n{}\n", key(name), lines(&vars));
            }
        }
        text += HOSTS_BEGIN;
        for (host, settings) in self.names.iter().zip(&mut connections) {
            settings.retain(|name, _| !common.contains_key(name));
            let (groups, vars) =
                (self.groups_of(host), own_vars(&self.host_vars[host], &mut left_out));
            settings.extend((!groups.is_empty()).then(|| ("groups".into(), groups.into())));
            settings.extend((!vars.is_empty()).then(|| ("vars".into(), vars.into())));
            text += &format!("\n[hosts.{}]\n{}", key(host), lines(settings));
        }
        Ok(Written { text, hosts: self.names.len(), left_out: left_out.into_iter().collect() })
    }
}
