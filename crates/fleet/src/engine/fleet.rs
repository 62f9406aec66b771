//! The hosts of one command, and their connections, which its stages share.

use std::cell::RefCell;
use std::collections::HashMap;

use fabprov_host::facts::Scope;
use fabprov_model::error::{Error, Result};
use futures_util::future::{join_all, try_join_all};

use super::board::Board;
use super::cross_host::Meetings;
use super::link::{Link, Shared};
use super::rollout::Gate;
use super::unseen::Unseen;
use super::{DebtOrders, Permissions};
use crate::config::Project;
use crate::events::{Ask, Events};
use crate::profiles::Profiles;
use crate::report::HostReport;
use crate::states::States;
use crate::target::Target;
use crate::transport::{Connector, Operator, Route};

/// One `plan` or `apply` over all hosts.
pub struct Pass<'a> {
    pub project: &'a Project,
    /// `None` in a plan.
    pub permissions: Option<&'a Permissions>,
    pub orders: &'a DebtOrders,
    /// The inventory's full path, which tells this project's debts from another's.
    pub inventory: String,
    pub unseen: Unseen,
    pub gate: Gate,
    pub meetings: Meetings,
}

pub struct Fleet<'a> {
    project: &'a Project,
    shared: std::rc::Rc<Shared<'a>>,
    links: Vec<Link<'a>>,
}

impl<'a> Fleet<'a> {
    /// Contacts no host, so an error is bad input.
    pub async fn new(
        project: &'a Project,
        profiles: &'a Profiles,
        events: Events,
        ask: Ask,
    ) -> Result<Self> {
        let connector = Connector::new(Operator::new(events.clone(), ask))?;
        let routes =
            project.hosts.iter().map(|(host, _)| connector.resolve(&host.address, &host.ssh));
        let routes = try_join_all(routes).await?;
        refuse_twins(project, &routes)?;
        let shared = std::rc::Rc::new(Shared {
            profiles,
            daemons: project.inventory.busy.ignore.clone(),
            events,
            run: fastrand::u64(..),
            states: RefCell::default(),
        });
        let links = project.hosts.iter().zip(routes).map(|((host, scope), route)| {
            let tasks = project
                .graph
                .order()
                .iter()
                .map(|id| &project.graph[*id])
                .filter(|task| task.is_for(host));
            let mut watched = Scope::default();
            for task in tasks.filter(|task| task.kind.is_watched) {
                if let Ok(Some(step)) = task.fill(scope) {
                    step.spec.resource().add_to_scope(&mut watched);
                }
            }
            let address = route.host.clone();
            Link::new(shared.clone(), host, connector.over_ssh(&host.name, route), address, watched)
        });
        Ok(Self { project, links: links.collect(), shared })
    }

    pub async fn plan(&self, orders: &DebtOrders) -> Vec<HostReport> {
        self.pass(None, orders).await
    }

    pub async fn apply(&self, permissions: &Permissions, orders: &DebtOrders) -> Vec<HostReport> {
        self.pass(Some(permissions), orders).await
    }

    async fn pass(
        &self,
        permissions: Option<&Permissions>,
        orders: &DebtOrders,
    ) -> Vec<HostReport> {
        let project = self.project;
        let accepted = permissions.map(|it| it.accepted_broken.clone()).unwrap_or_default();
        let gate = Gate::new(project.inventory.rollout, self.links.len(), accepted);
        let path = &project.inventory.path;
        let pass = Pass {
            project,
            permissions,
            orders,
            inventory: path.canonicalize().as_ref().unwrap_or(path).display().to_string(),
            unseen: Unseen::beside_inventory(&project.inventory.folder),
            gate,
            meetings: Meetings::new(&project.graph, self.links.len()),
        };
        let hosts = self.links.iter().zip(&project.hosts).enumerate();
        join_all(
            hosts.map(|(place, (link, (_, scope)))| {
                Board::new(&pass, link, place, scope.clone()).run()
            }),
        )
        .await
    }

    /// Only connects and reads each host's state.
    pub async fn survey(&self) -> Vec<HostReport> {
        join_all(self.links.iter().map(|link| async {
            let state = link.snapshot().await;
            HostReport {
                name: link.host.name.clone(),
                before: state.clone().ok(),
                after: state.clone().ok(),
                error: state.err(),
                ..HostReport::default()
            }
        }))
        .await
    }

    /// The hosts that were reached, for the suites.
    pub fn targets(&self) -> Vec<Target> {
        self.links.iter().filter_map(Link::target).collect()
    }

    /// The states that the reports refer to.
    pub fn states(&self) -> States {
        self.shared.states.borrow().clone()
    }

    /// Lets go of the hosts, and gives [`Self::states`].
    pub async fn close(self) -> States {
        join_all(self.links.iter().map(|link| link.handle.close())).await;
        self.shared.states.take()
    }
}

fn refuse_twins(project: &Project, routes: &[Route]) -> Result<()> {
    let mut seen = HashMap::new();
    for ((host, _), route) in project.hosts.iter().zip(routes) {
        if let Some(first) =
            seen.insert((route.host.to_ascii_lowercase(), route.port, &route.proxy), &host.name)
        {
            return Err(Error::new(format!(
                "{first} and {} are one machine: {} port {}",
                host.name, route.host, route.port
            ))
            .hint("list each machine once, and use `groups` to give it several roles"));
        }
    }
    Ok(())
}
