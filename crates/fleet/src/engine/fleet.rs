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
use crate::config::{Host, Project};
use crate::events::{Ask, Events};
use crate::profiles::Profiles;
use crate::report::HostReport;
use crate::states::States;
use crate::target::Target;
use crate::transport::{Connector, Handle, Local, Operator, Route};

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
        let ways = ways_to_hosts(project, &connector).await?;
        let shared = Rc::new(Shared {
            profiles,
            daemons: project.inventory.busy.ignore.clone(),
            events,
            run: fastrand::u64(..),
            states: RefCell::default(),
        });
        let links = project.hosts.iter().zip(ways).map(|((host, scope), (handle, address))| {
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
            Link::new(shared.clone(), host, handle, address, watched)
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

/// Each host's handle, and the address at which the controller reaches it.
async fn ways_to_hosts(project: &Project, connector: &Connector) -> Result<Vec<(Handle, String)>> {
    let hosts = || project.hosts.iter().map(|(host, _)| host);
    if project.is_local {
        // Tasks start where they would after a login.
        let here = || Local { folder: Some(fabprov_host::system::home()) };
        return Ok(hosts()
            .map(|host| (connector.through(&host.name, here()), host.address.clone()))
            .collect());
    }
    let routes =
        try_join_all(hosts().map(|host| connector.resolve(&host.address, &host.ssh))).await?;
    refuse_twins(project, &routes)?;
    let way = |(host, route): (&Host, Route)| {
        let address = route.host.clone();
        (connector.over_ssh(&host.name, route), address)
    };
    Ok(hosts().zip(routes).map(way).collect())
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
