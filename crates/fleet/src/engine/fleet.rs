//! The hosts of one command, and their connections, which its stages share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fabprov_host::facts::{Facts, Scope};
use fabprov_model::error::{Error, Result};
use futures_util::future::{join_all, try_join_all};

use super::applier::{self, Campaign, Permissions};
use super::debts::DebtOrders;
use super::gate::Gate;
use super::host_run::Pass;
use super::link::{Link, Shared};
use super::maintenance::Rollout;
use super::meetings::Meetings;
use super::once;
use super::outages::{Outages, Prover};
use super::planner;
use super::unseen::Unseen;
use crate::config::{Graph, Host, HostsWithFacts, Project};
use crate::events::Events;
use crate::profiles::Profiles;
use crate::report::HostReport;
use crate::schedulers::{Drain, Scheduler};
use crate::states::States;
use crate::target::Target;
use crate::transport::{Connector, Handle, Local, Route};

pub struct Fleet<'a> {
    project: &'a Project,
    shared: Rc<Shared<'a>>,
    links: Vec<Link<'a>>,
    /// The hosts that the command is not for, if a template looks at their facts.
    bystanders: Vec<Link<'a>>,
}

impl<'a> Fleet<'a> {
    /// Contacts no host, so an error is bad input.
    pub async fn new(
        project: &'a Project,
        profiles: &'a Profiles,
        connector: &Connector,
    ) -> Result<Self> {
        let mut hosts: Vec<_> = project.hosts.iter().map(|(host, _)| host).collect();
        if reads_facts_of_hosts(project) && !project.is_local {
            hosts.append(&mut project.hosts_left_out());
        }
        let ways = ways_to_hosts(&hosts, project.is_local, connector).await?;
        Ok(Self::over(project, profiles, connector.events(), hosts.into_iter().zip(ways)))
    }

    /// For commands that only look, and so may reach a scheduler's nodes through it.
    pub async fn reaching_nodes(
        project: &'a mut Project,
        profiles: &'a Profiles,
        connector: &Connector,
    ) -> Result<Self> {
        match Scheduler::of(&project.inventory)?.filter(|_| project.inventory.hosts.is_empty()) {
            Some(scheduler) => {
                let ways = scheduler.reach_nodes(project, connector).await?;
                let hosts = project.hosts.iter().map(|(host, _)| host);
                Ok(Self::over(project, profiles, connector.events(), hosts.zip(ways)))
            }
            None => Self::new(project, profiles, connector).await,
        }
    }

    /// The project's own hosts come first.
    fn over(
        project: &'a Project,
        profiles: &'a Profiles,
        events: Events,
        ways: impl Iterator<Item = (&'a Host, (Handle, String))>,
    ) -> Self {
        let daemons = project.inventory.busy.ignore.clone();
        let (run, states) = (fastrand::u64(..), RefCell::default());
        let shared = Rc::new(Shared { profiles, daemons, events, run, states });
        let link = |(place, (host, (handle, address)))| {
            Link::new(shared.clone(), host, handle, address, watched_on(project, place))
        };
        let mut links: Vec<_> = ways.enumerate().map(link).collect();
        let bystanders = links.split_off(project.hosts.len());
        Self { project, links, bystanders, shared }
    }

    pub fn project(&self) -> &'a Project {
        self.project
    }

    /// Each host's name and handle. None has been used yet.
    pub fn handles(&self) -> impl Iterator<Item = (&'a str, &Handle)> {
        self.links.iter().map(|link| (link.host.name.as_str(), &link.handle))
    }

    /// As they are before this pass changes anything.
    async fn hosts_with_facts(&self) -> Option<HostsWithFacts> {
        if !reads_facts_of_hosts(self.project) {
            return None;
        }
        let read = self.links.iter().chain(&self.bystanders).map(|link| async {
            let facts = link.handle.connect().await.map(|()| Facts::clone(&link.facts()));
            (&link.host.name, facts)
        });
        let mut known: HashMap<_, _> = join_all(read).await.into_iter().collect();
        let unasked = || Err(Error::new("--local reaches no other host"));
        let hosts = self.project.inventory.hosts.iter();
        Some(HostsWithFacts::new(
            hosts.map(|host| (host, known.remove(&host.name).unwrap_or_else(unasked))),
        ))
    }

    pub async fn plan(&self, orders: &DebtOrders, drain: Option<&Drain>) -> Vec<HostReport> {
        let pass = Pass::new(self.project, orders, self.hosts_with_facts().await);
        let meetings = Meetings::new(self.project);
        let outages = Outages::survey(&self.project.inventory.hooks, drain).await;
        let plan =
            |(place, link)| planner::plan(&pass, link, place, meetings.seats(place), &outages);
        let mut reports = join_all(self.links.iter().enumerate().map(plan)).await;
        once::note_missed_handlers(self.project, &mut reports);
        reports
    }

    pub async fn apply(
        &self,
        permissions: &Permissions,
        orders: &DebtOrders,
        drain: Option<&Drain>,
        prover: &dyn Prover,
    ) -> Vec<HostReport> {
        let (inventory, hosts) = (&self.project.inventory, self.links.len());
        let pass = Pass::new(self.project, orders, self.hosts_with_facts().await);
        let meetings = Meetings::new(self.project);
        let rollout = Rollout {
            gate: Gate::new(inventory.rollout, hosts, permissions.accepted_broken.clone()),
            unseen: Unseen::beside_inventory(&inventory.folder),
            may_reboot: !permissions.no_reboot,
        };
        let outages = Outages::survey(&inventory.hooks, drain).await;
        let campaign = Campaign { pass, rollout, outages, permissions, prover };
        let apply = |(place, link)| applier::apply(&campaign, link, place, meetings.seats(place));
        let mut reports = join_all(self.links.iter().enumerate().map(apply)).await;
        once::note_missed_handlers(self.project, &mut reports);
        reports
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
        join_all(self.links.iter().chain(&self.bystanders).map(|link| link.handle.close())).await;
        self.shared.states.take()
    }
}

fn reads_facts_of_hosts(project: &Project) -> bool {
    let mut tasks = project.graphs().iter().flat_map(Graph::tasks);
    tasks.any(|task| task.reads_facts_of_hosts && !task.is_left_out)
}

/// What the host's tasks add to the state that is compared before and after.
fn watched_on(project: &Project, place: usize) -> Scope {
    let mut watched = Scope::default();
    let Some((host, scope)) = project.hosts.get(place) else { return watched };
    let tasks = project.graph_of(host).tasks();
    for task in tasks.filter(|task| task.kind.is_watched && task.is_for(host)) {
        // Another user's `~` is not the login's.
        let steps = task.known_steps(scope).unwrap_or_default().into_iter();
        for step in steps.filter(|step| step.user.is_none()) {
            step.spec.resource().add_to_scope(&mut watched);
        }
    }
    watched
}

/// Each host's handle, and the address at which the controller reaches it.
async fn ways_to_hosts(
    all: &[&Host],
    is_local: bool,
    connector: &Connector,
) -> Result<Vec<(Handle, String)>> {
    let hosts = || all.iter().copied();
    if is_local {
        // Tasks start where they would after a login.
        let here = || Local { folder: Some(fabprov_host::system::home()) };
        return Ok(hosts()
            .map(|host| (connector.through(&host.name, here()), host.address.clone()))
            .collect());
    }
    let routes =
        try_join_all(hosts().map(|host| connector.resolve(&host.address, &host.ssh))).await?;
    refuse_twins(all, &routes)?;
    let way = |(host, route): (&Host, Route)| {
        let address = route.host.clone();
        (connector.over_ssh(&host.name, route), address)
    };
    Ok(hosts().zip(routes).map(way).collect())
}

fn refuse_twins(hosts: &[&Host], routes: &[Route]) -> Result<()> {
    let mut seen = HashMap::new();
    for (host, route) in hosts.iter().zip(routes) {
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
