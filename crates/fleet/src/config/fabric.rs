//! The inventory's `[fabric]`: what to know of switches that the hosts cannot see.

use std::path::PathBuf;

use fabprov_model::error::Result;
use serde::Deserialize;

use super::{Host, Interval, Node, suggest};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FabricSettings {
    /// The saved output of `ibnetdiscover`.
    pub file: Option<PathBuf>,
    /// Groups whose hosts share one leaf on each rail.
    groups: Vec<String>,
    pub lldp_wait: Option<Interval>,
    pub oversubscription: Option<f64>,
}

/// Also gives each host its unit.
pub(super) fn read(root: &Node, hosts: &mut [Host]) -> Result<FabricSettings> {
    let Some(table) = root.get("fabric") else { return Ok(FabricSettings::default()) };
    let settings: FabricSettings = table.decode()?;
    if settings.oversubscription.is_some_and(|ratio| !(1.0..=64.0).contains(&ratio)) {
        let error = table.span.error("`oversubscription` must be from 1 to 64");
        return Err(error.hint("give the host ports for each uplink: 2 for a 2:1 fabric"));
    }
    for group in &settings.groups {
        let known = || hosts.iter().flat_map(|host| &host.groups).map(String::as_str);
        if known().all(|name| name != group) {
            return Err(table
                .span
                .error(format!("no host is in the group `{group}`"))
                .hint(suggest(group, known())));
        }
        for host in hosts.iter_mut().filter(|host| host.groups.contains(group)) {
            if let Some(other) = host.unit.replace(group.clone()).filter(|other| other != group) {
                let error =
                    table.span.error(format!("{} is in both `{other}` and `{group}`", host.name));
                return Err(error.hint("list only groups that share no host"));
            }
        }
    }
    Ok(settings)
}
