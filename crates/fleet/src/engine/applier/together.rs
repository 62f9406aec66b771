//! A cross-host task in an apply: all hosts converge, and then all confirm.

use std::time::Duration;

use fabprov_host::resources::Diff;
use fabprov_model::error::Result;
use fabprov_protocol::request::Confirm;

use super::changes::{Changes, has_ended};
use crate::config::TaskId;
use crate::engine::cross_host::{absentees, exchange_offers, with_peers};
use crate::engine::meetings::Seats;
use crate::interrupt;
use crate::report::{Outcome, Status};

pub async fn converge(changes: &Changes<'_>, seats: &Seats<'_>, id: TaskId) -> Result<Outcome> {
    let host = changes.host;
    let step = match exchange_offers(
        host,
        seats,
        id,
        changes.unapproved(id.into(), &Diff::default(), false).is_none(),
    )
    .await?
    {
        Ok(step) => step,
        Err(skipped) => return Ok(skipped),
    };
    let turn = seats.turn().await;
    let mut result = changes.converge(id.into(), &with_peers(&step, seats, id), None).await;
    for _ in 0..host.graph[id].retries {
        if result.as_ref().is_err_and(has_ended) && !interrupt::is_requested() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            result = changes.converge(id.into(), &with_peers(&step, seats, id), None).await;
        }
    }
    drop(turn);
    // Even after a failure it stays, as its peers may still be testing against it.
    seats.await_others(id).await;
    let _turn = seats.turn().await;
    let mut confirmed = Ok(());
    let is_held = result.as_ref().is_ok_and(|outcome| outcome.status == Status::Held);
    if !interrupt::is_requested() && !is_held {
        confirmed = host.call(id, Confirm(with_peers(&step, seats, id))).await;
    }
    let mut outcome = result?;
    confirmed?;
    if outcome.status != Status::Held {
        outcome.notes.extend(absentees(host, seats, id));
    }
    Ok(outcome)
}
