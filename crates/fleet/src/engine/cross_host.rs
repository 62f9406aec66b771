//! How a cross-host task begins, in a plan or an apply: each host makes an offer, and gets the others'.

use fabprov_host::resources::{Peer, Step};
use fabprov_model::error::Result;
use fabprov_protocol::request::MakeOffer;

use super::host_run::HostRun;
use super::meetings::Seats;
use super::tasks::Filled;
use crate::config::TaskId;
use crate::events::EventKind;
use crate::interrupt;
use crate::report::Outcome;

/// Returns once every host has made its offer or dropped out.
pub async fn exchange_offers(host: &HostRun<'_>, seats: &Seats<'_>, id: TaskId) -> Result<Filled> {
    let (link, task) = (host.link, &host.graph[id]);
    link.emit(&task.name, EventKind::Started("waiting for the other hosts".into()));
    if interrupt::unless_requested(seats.await_end_of_rollout()).await.is_none() {
        return Ok(Err(Outcome::interrupted()));
    }
    let mut step = match host.fresh_step(id).await? {
        Ok(step) => step,
        skipped => return Ok(skipped),
    };
    let facts = link.facts();
    let mut own = Peer {
        name: host.name().into(),
        address: link.fabric_address(),
        user: if task.as_root { "root".into() } else { facts.user.clone() },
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
