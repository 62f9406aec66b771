//! Slurm and Kubernetes: their settings, their commands, their nodes as hosts, and draining.

mod drain;
pub mod kubernetes;
mod nodes;
mod shell;
pub mod slurm;
mod standing;

use std::sync::Arc;

pub use drain::{Drain, Proof, Taken};
use fabprov_model::error::{Error, Result};
pub use nodes::{Listed, Nodes};
pub use shell::Shell;
pub use standing::Standing;

use crate::config::{Inventory, Project, expand_hosts};
use crate::transport::{Connector, Dialer, Handle, Local};

/// The inventory's `[slurm]` or `[kubernetes]`.
pub enum Scheduler {
    Slurm(slurm::Settings),
    Kubernetes(kubernetes::Settings),
}

impl Scheduler {
    pub fn of(inventory: &Inventory) -> Result<Option<Self>> {
        Ok(match (&inventory.slurm, &inventory.kubernetes) {
            (Some(_), Some(second)) => {
                let error = Error::new("the inventory has both [slurm] and [kubernetes]");
                return Err(error.at(second.location()).hint("give each its own inventory"));
            }
            (Some(table), None) => Some(Self::Slurm(table.decode()?)),
            (None, Some(table)) => Some(Self::Kubernetes(
                table.decode::<kubernetes::Settings>()?.beside(&inventory.folder),
            )),
            (None, None) => None,
        })
    }

    /// The host on which its commands run. `None` is this machine.
    pub fn login<'a>(&'a self, project: &'a Project) -> Option<&'a str> {
        let Self::Slurm(slurm) = self else { return None };
        // A lone host of the inventory is taken for the login node. A node that Slurm listed is not.
        let only = match &project.inventory.hosts[..] {
            [only] if !project.has_adopted => Some(only.name.as_str()),
            _ => None,
        };
        slurm.login.as_deref().or(only).filter(|_| !project.is_local)
    }

    /// The way to where its commands run. It contacts no host, so an error is bad input.
    pub async fn handle(&self, project: &Project, connector: &Connector) -> Result<Handle> {
        let login = self.login(project);
        let dialer = dialer_to(login, project, connector).await?;
        Ok(connector.through_any(login.unwrap_or("localhost"), dialer))
    }

    /// Gives a project that lists no hosts the scheduler's nodes, with a handle and an address for each.
    pub async fn reach_nodes(
        &self,
        project: &mut Project,
        connector: &Connector,
    ) -> Result<Vec<(Handle, String)>> {
        let login = self.login(project);
        let to_login = dialer_to(login, project, connector).await?;
        let handle = connector.through_any(login.unwrap_or("localhost"), to_login.clone());
        let listed = match self {
            Self::Slurm(own) => slurm::list(own, &handle).await,
            Self::Kubernetes(own) => kubernetes::list(own, &handle).await,
        };
        handle.close().await;
        let mut listed =
            listed.map_err(|error| error.context("cannot list the scheduler's nodes"))?;
        if listed.is_empty() {
            return Err(Error::new("the scheduler lists no nodes")
                .hint("check `partition`, `nodes` or `node_selector`"));
        }
        project.adopt(listed.iter().map(|node| (&node.name, &node.address, node.unit.clone())))?;
        listed.retain(|node| project.hosts.iter().any(|(host, _)| host.name == node.name));
        let way = |node: Listed| {
            let handle = match (&node.obstacle, self) {
                (Some(why), _) => connector.to_nowhere(&node.name, why),
                (None, Self::Slurm(own)) => {
                    connector.through(&node.name, slurm::Srun::new(own, &node, to_login.clone()))
                }
                (None, Self::Kubernetes(own)) => {
                    connector.through(&node.name, kubernetes::PodExec::new(own, &node.name))
                }
            };
            (handle, node.address)
        };
        Ok(listed.into_iter().map(way).collect())
    }
}

async fn dialer_to(
    login: Option<&str>,
    Project { inventory, has_adopted, .. }: &Project,
    connector: &Connector,
) -> Result<Arc<dyn Dialer>> {
    let Some(name) = login else { return Ok(Arc::new(Local::default())) };
    if !expand_hosts(name).is_ok_and(|names| names == [name]) {
        return Err(Error::new(format!(
            "`login` under [slurm] is {name:?}, which is not one host"
        ))
        .hint("give a name or an address; the user and the port go under [ssh]"));
    }
    let listed = inventory.hosts.iter().find(|host| host.name == name && !has_adopted);
    let (address, ssh) = listed.map_or((name, &inventory.ssh), |host| (&host.address, &host.ssh));
    Ok(connector.ssh_dialer(connector.resolve(address, ssh).await?))
}
