//! The hosts of one command, and their connections, which its stages share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fabprov_host::facts::Scope;
use fabprov_model::error::{Error, Result};
use futures_util::future::{join_all, try_join_all};

use super::applier::{self, Permissions};
use super::debts::DebtOrders;
use super::gate::Gate;
use super::host_run::Pass;
use super::link::{Link, Shared};
use super::maintenance::Rollout;
use super::meetings::Meetings;
use super::planner;
use super::unseen::Unseen;
use crate::config::Project;
use crate::events::{Ask, Events};
use crate::profiles::Profiles;
use crate::report::HostReport;
use crate::states::States;
use crate::target::Target;
use crate::transport::{Connector, Operator, Route};

pub struct Fleet<'a> {
    project: &'a Project,
    shared: Rc<Shared<'a>>,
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
        let shared = Rc::new(Shared {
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
        let pass = Pass::new(self.project, orders);
        let meetings = Meetings::new(&self.project.graph, self.links.len());
        let plan = |(place, link)| planner::plan(&pass, link, place, meetings.seats(place));
        join_all(self.links.iter().enumerate().map(plan)).await
    }

    pub async fn apply(&self, permissions: &Permissions, orders: &DebtOrders) -> Vec<HostReport> {
        let (inventory, hosts) = (&self.project.inventory, self.links.len());
        let pass = Pass::new(self.project, orders);
        let meetings = Meetings::new(&self.project.graph, hosts);
        let rollout = Rollout {
            gate: Gate::new(inventory.rollout, hosts, permissions.accepted_broken.clone()),
            unseen: Unseen::beside_inventory(&inventory.folder),
            may_reboot: !permissions.no_reboot,
        };
        let apply = |(place, link)| {
            applier::apply(&pass, link, place, meetings.seats(place), &rollout, permissions)
        };
        join_all(self.links.iter().enumerate().map(apply)).await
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
