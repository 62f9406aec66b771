//! `inventory.toml`: the hosts, how to reach them, and what to run on them.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Location, Result};
use serde::Deserialize;

use super::document::{Node, Source, Span};
use super::groups::{Group, read_groups, read_suites};
use super::host_tables::read_hosts;
use super::hosts::{expand_hosts, split_host_list};
use super::limit::select;
use super::template::{Vars, read_vars};
use super::{DrainSettings, FabricSettings, Hooks, Host, Rollout, SshSettings};

pub(super) const KEYS: &[&str] = &[
    "playbooks",
    "validate",
    "profile",
    "ssh",
    "rollout",
    "drain",
    "fabric",
    "checks",
    "runs",
    "busy",
    "suites",
    "slurm",
    "kubernetes",
    "baseline",
    "waivers",
    "vars",
    "secrets",
    "groups",
    "hosts",
];

/// What does not make a host busy.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Busy {
    /// Programs that hold a GPU open without running a job, besides the known ones.
    pub ignore: Vec<String>,
}

pub struct Inventory {
    pub path: PathBuf,
    pub folder: PathBuf,
    /// Replaces the suites that the playbooks declare.
    pub validate: Option<Vec<(String, Location)>>,
    pub profile: Option<(String, Location)>,
    pub rollout: Rollout,
    pub hooks: Hooks,
    pub drain: Option<DrainSettings>,
    pub busy: Busy,
    pub fabric: FabricSettings,
    /// The site's own checks, which `health` decodes.
    pub checks: Option<Node>,
    pub runs: Option<Node>,
    /// The `[suites]` table, which the suites themselves decode.
    pub suites: Option<Node>,
    /// Their launchers decode these.
    pub slurm: Option<Node>,
    pub kubernetes: Option<Node>,
    /// What a host inherits.
    pub ssh: SshSettings,
    pub baseline: Option<Node>,
    pub waivers: Vec<Node>,
    pub hosts: Vec<Host>,
    /// As it was written.
    pub(super) document: Node,
    pub(super) secrets: Vars,
    pub(super) playbooks: Vec<(String, Span)>,
    pub(super) vars: Vars,
    /// Those that a host is in, or that have a table.
    pub(super) groups: HashSet<String>,
    pub(super) group_tables: Vec<Group>,
}

impl Inventory {
    /// The hosts that `limits` picks, as `--limit` does. A scheduler's nodes are not listed here, so with
    /// one a name is taken as it is.
    pub fn names_within(&self, limits: &[String]) -> Result<BTreeSet<String>> {
        match select(&self.hosts, limits) {
            Ok(hosts) => Ok(hosts.into_iter().map(|host| host.name.clone()).collect()),
            Err(_) if self.slurm.is_some() || self.kubernetes.is_some() => {
                let items = limits.iter().flat_map(|limit| split_host_list(limit));
                let names = items.map(expand_hosts).collect::<Result<Vec<_>>>()?;
                Ok(names.into_iter().flatten().collect())
            }
            Err(error) => Err(error),
        }
    }

    /// With `local`, one that lists no hosts gets this machine.
    pub fn load(path: &Path, local: bool) -> Result<Self> {
        let source = Source::read(path)
            .map_err(|error| error.hint("`fabprov init HOST...` writes an inventory"))?;
        let root = Node::parse(&source)?;
        if root.get("tasks").or(root.get("include")).is_some() && root.get("hosts").is_none() {
            return Err(Error::new(format!("{} is a playbook, not an inventory", path.display()))
                .hint("name it in the inventory's `playbooks`; `--tags NAME` then runs it alone"));
        }
        root.only_keys(KEYS)?;
        let (rollout, hooks) = super::rollout::read(&root)?;
        let group_tables = read_groups(&root)?;
        let ssh = root.get("ssh").map(SshSettings::read).transpose()?.unwrap_or_default();
        let hosts = read_hosts(&root, &ssh, &group_tables)?;
        let mut hosts =
            if local && hosts.is_empty() { vec![super::this_machine::unlisted()] } else { hosts };
        let [slurm, kubernetes] = ["slurm", "kubernetes"].map(|key| root.get(key).cloned());
        if hosts.is_empty() && slurm.is_none() && kubernetes.is_none() {
            return Err(Error::new(format!("{} lists no hosts", path.display()))
                .hint("add a table such as [hosts.node1]"));
        }
        Ok(Self {
            fabric: super::fabric::read(&root, &mut hosts)?,
            path: path.into(),
            folder: source.folder.clone(),
            validate: read_suites(&root)?,
            profile: root
                .get("profile")
                .map(|node| node.decode().map(|name| (name, node.location())))
                .transpose()?,
            suites: root.get("suites").cloned(),
            playbooks: root.names("playbooks")?,
            vars: read_vars(&root)?,
            groups: hosts
                .iter()
                .flat_map(|host| host.groups.clone())
                .chain(group_tables.iter().map(|group| group.name.clone()))
                .collect(),
            group_tables,
            baseline: root.get("baseline").cloned(),
            waivers: root.get("waivers").map(|list| list.items().to_vec()).unwrap_or_default(),
            secrets: super::secret::read_secrets(&root)?,
            slurm,
            kubernetes,
            ssh,
            rollout,
            hooks,
            drain: root.decode_key("drain")?,
            checks: root.get("checks").cloned(),
            runs: root.get("runs").cloned(),
            busy: root.decode_key("busy")?.unwrap_or_default(),
            hosts,
            document: root,
        })
    }
}
