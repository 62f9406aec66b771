//! The `[hosts.NAME]` tables. One that names a part of another's range adds to it.

use std::collections::HashMap;

use fabprov_host::system::text::is_plain_name;
use fabprov_model::error::Result;

use super::document::{Entry, Node};
use super::groups::Group;
use super::hosts::MAX_HOSTS;
use super::template::{Vars, read_vars};
use super::{Host, SshSettings, expand_hosts};

pub(super) const OWN_KEYS: [&str; 6] =
    ["address", "fabric_address", "groups", "hcas", "vars", "ssh"];
const SSH_KEYS: [&str; 9] = [
    "client",
    "user",
    "port",
    "identity_file",
    "known_hosts",
    "host_keys",
    "jump",
    "connect_timeout",
    "config",
];

/// Bounds the work of reading tables that overlap.
const MAX_MENTIONS: usize = 10 * MAX_HOSTS;

struct Table<'a> {
    entry: &'a Entry,
    names: Vec<String>,
    addresses: Vec<Option<String>>,
    fabric_addresses: Vec<Option<String>>,
    groups: Vec<String>,
    hcas: Option<Vec<String>>,
    ssh: SshSettings,
    vars: Vars,
}

impl<'a> Table<'a> {
    fn read(entry: &'a Entry) -> Result<Self> {
        let node = &entry.node;
        if let Some(stray) = node.entries()?.iter().find(|inner| {
            inner.node.entries().is_ok() && !["vars", "ssh"].contains(&inner.key.as_str())
        }) {
            let dotted = format!(
                "a name with dots needs quotes: [hosts.\"{}.{}\"]; variables go under `vars`",
                entry.key, stray.key
            );
            return Err(stray.key_span.error(format!("unknown key `{}`", stray.key)).hint(dotted));
        }
        node.only_keys(&[&OWN_KEYS[..], &SSH_KEYS].concat())?;
        let names =
            expand_hosts(&entry.key).map_err(|error| error.at(entry.key_span.location()))?;
        let addresses = |key| -> Result<Vec<Option<String>>> {
            let Some(node) = node.get(key) else { return Ok(vec![None; names.len()]) };
            let addresses = expand_hosts(&node.decode::<String>()?)
                .map_err(|error| error.at(node.location()))?;
            match addresses.len() == names.len() {
                true => Ok(addresses.into_iter().map(Some).collect()),
                false => Err(node
                    .span
                    .error(format!(
                        "`{key}` gives {} addresses for {} hosts",
                        addresses.len(),
                        names.len()
                    ))
                    .hint("give it a range of the same length, as in \"192.0.2.[1-8]\"")),
            }
        };
        let nested = node.get("ssh").map(SshSettings::read).transpose()?.unwrap_or_default();
        let hcas: Option<Vec<String>> = node.decode_key("hcas")?;
        if let Some((bad, span)) =
            node.names("hcas")?.into_iter().find(|(hca, _)| !is_plain_name(hca, "_-.:"))
        {
            return Err(span
                .error(format!("{bad:?} is not the name of an adapter"))
                .hint("list one for each GPU, as in [\"mlx5_1\", \"mlx5_2\"]"));
        }
        Ok(Self {
            addresses: addresses("address")?,
            fabric_addresses: addresses("fabric_address")?,
            groups: node.decode_key("groups")?.unwrap_or_default(),
            ssh: SshSettings::read(&node.filtered(|key| SSH_KEYS.contains(&key))?)?.or(&nested),
            vars: read_vars(node)?,
            entry,
            names,
            hcas,
        })
    }

    /// Gives the host at `place` what the table sets.
    fn apply(&self, place: usize, host: &mut Host) {
        host.address = self.addresses[place].clone().unwrap_or_else(|| host.address.clone());
        host.fabric_address = self.fabric_addresses[place].clone().or(host.fabric_address.take());
        host.hcas = self.hcas.clone().or(host.hcas.take());
        host.ssh = self.ssh.clone().or(&host.ssh);
        host.groups.retain(|group| !self.groups.contains(group));
        host.groups.extend(self.groups.iter().cloned());
        host.vars.extend(self.vars.clone());
    }
}

/// For each host, its tables and its place in each, the widest table first.
fn nest<'a>(tables: &'a [Table]) -> Result<HashMap<&'a str, Vec<(usize, usize)>>> {
    let mut widest_first: Vec<_> = tables.iter().enumerate().collect();
    widest_first.sort_by_key(|(_, table)| std::cmp::Reverse(table.names.len()));
    let mut mentions: HashMap<&str, Vec<(usize, usize)>> = HashMap::new();
    for (index, table) in widest_first {
        let mut outer_of_first = None;
        for (place, name) in table.names.iter().enumerate() {
            let earlier = mentions.entry(name).or_default();
            let outer = earlier.last().map(|(outer, _)| *outer);
            let is_inside = outer == *outer_of_first.get_or_insert(outer)
                && outer.is_none_or(|outer| tables[outer].names.len() > table.names.len());
            if !is_inside {
                let twin = if outer.is_some() { name } else { &table.names[0] };
                let hint = "a table may add to a part of a wider one, but they can't just overlap; \
                            leave it out of one range, as in gpu[1-4,6-8]";
                let message = format!("the host {twin} is listed twice");
                return Err(table.entry.key_span.error(message).hint(hint));
            }
            earlier.push((index, place));
        }
        if mentions.len() > MAX_HOSTS {
            return Err(over_limit(table.entry));
        }
    }
    Ok(mentions)
}

fn over_limit(entry: &Entry) -> fabprov_model::error::Error {
    entry.key_span.error(format!("the inventory is over the limit of {MAX_HOSTS} hosts"))
}

pub fn read_hosts(root: &Node, ssh: &SshSettings, groups: &[Group]) -> Result<Vec<Host>> {
    let (mut tables, mut mentioned) = (Vec::new(), 0);
    for entry in root.entries_of("hosts")? {
        let table = Table::read(entry)?;
        mentioned += table.names.len();
        if mentioned > MAX_MENTIONS {
            return Err(over_limit(entry));
        }
        tables.push(table);
    }
    let in_tables = nest(&tables)?;
    let (mut listed, mut only_in_groups) = (HashMap::<&str, Vec<String>>::new(), Vec::new());
    for (group, name) in groups.iter().flat_map(|it| it.hosts.iter().map(move |name| (it, name))) {
        let own = listed.entry(name).or_default();
        if own.is_empty() && !in_tables.contains_key(name.as_str()) {
            only_in_groups.push((name.as_str(), Vec::new()));
        }
        own.push(group.name.clone());
    }
    let mut nested: Vec<_> = in_tables.into_iter().collect();
    nested.sort_by_key(|(_, mentions)| mentions.first().copied());
    nested.append(&mut only_in_groups);
    if let Some(entry) = root.entries_of("groups")?.last().filter(|_| nested.len() > MAX_HOSTS) {
        return Err(over_limit(entry));
    }
    let group_vars: HashMap<_, _> = groups.iter().map(|it| (&it.name, &it.vars)).collect();
    let build = |(name, mentions): (&str, Vec<(usize, usize)>)| {
        let mut host = Host {
            name: name.into(),
            address: name.into(),
            fabric_address: None,
            groups: listed.get(name).cloned().unwrap_or_default(),
            lineup: 0,
            hcas: None,
            unit: None,
            ssh: ssh.clone(),
            vars: Vars::new(),
        };
        mentions.into_iter().for_each(|(table, place)| tables[table].apply(place, &mut host));
        let inherited = host.groups.iter().filter_map(|group| group_vars.get(group));
        let vars = inherited.flat_map(|vars| Vars::clone(vars)).chain(host.vars).collect();
        Host { vars, ..host }
    };
    Ok(nested.into_iter().map(build).collect())
}
