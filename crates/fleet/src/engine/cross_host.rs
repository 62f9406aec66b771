//! How a cross-host task begins, in a plan or an apply: each host makes an offer, and gets the others'.

use fabprov_host::resources::{Peer, Step};
use fabprov_host::system::text::shell_word;
use fabprov_model::error::Result;
use fabprov_protocol::request::MakeOffer;

use super::host_run::HostRun;
use super::meetings::Seats;
use super::tasks::Filled;
use crate::config::{Host, TaskId, host_list};
use crate::events::EventKind;
use crate::interrupt;
use crate::report::Outcome;

const FEW_HOSTS: usize = 64;

/// Returns once every host has made its offer or dropped out. An offer may need a new key, which is
/// made only with `may_write`.
pub async fn exchange_offers(
    host: &HostRun<'_>,
    seats: &Seats<'_>,
    id: TaskId,
    may_write: bool,
) -> Result<Filled> {
    let (link, task) = (host.link, &host.graph[id]);
    link.emit(&task.name, EventKind::Started("waiting for the other hosts".into()));
    if interrupt::unless_requested(seats.await_end_of_rollout()).await.is_none() {
        return Ok(Err(Outcome::interrupted()));
    }
    let mut step = match host.fresh_step(id.into()).await? {
        Ok(step) => step,
        skipped => return Ok(skipped),
    };
    let facts = link.facts();
    let usual_user = if task.as_root { "root".into() } else { facts.user.clone() };
    step.situation.applying &= may_write;
    let mut own = Peer {
        name: host.name().into(),
        address: link.fabric_address(),
        user: step.user.clone().unwrap_or(usual_user),
        ssh_port: facts.network.ssh_port.unwrap_or(22),
        host_key: link.handle.host_key().await?,
        offer: Default::default(),
    };
    step.situation.peers = vec![own.clone()];
    own.offer = host.call(id, MakeOffer(step.clone())).await?;
    seats.offer(id, own).await;
    Ok(Ok(step))
}

pub fn with_peers(step: &Step, seats: &Seats<'_>, id: TaskId) -> Step {
    let mut step = step.clone();
    step.situation.peers = seats.peers(id);
    step
}

/// Notes on the hosts that have the task, and did not take part.
pub fn absentees(host: &HostRun<'_>, seats: &Seats<'_>, id: TaskId) -> Vec<String> {
    let (project, task) = (host.pass.project, &host.graph[id]);
    // All hosts would say the same, at a cost of hosts times hosts.
    if seats.peers(id).first().is_some_and(|first| first.name != host.name())
        && project.hosts.len() > FEW_HOSTS
    {
        return Vec::new();
    }
    let has_it = |other: &&Host| {
        let graph = project.graph_of(other);
        graph.twin_of(task).is_some_and(|id| graph[id].is_for(other))
    };
    let names = |hosts: Vec<&Host>| {
        let names: Vec<_> = hosts.into_iter().filter(has_it).map(|it| &it.name).collect();
        (!names.is_empty()).then(|| host_list(&names))
    };
    let missing = project.hosts.iter().enumerate().filter(|(place, _)| !seats.has_come(id, *place));
    let missing = names(missing.map(|(_, (other, _))| other).collect());
    let left_out = names(project.hosts_left_out()).map(|names| {
        let tag = shell_word(&task.name);
        format!("{names} did not take part; to join them with these hosts, run `fabprov apply --tags {tag}` on all")
    });
    missing.map(|names| format!("it went on without {names}")).into_iter().chain(left_out).collect()
}
