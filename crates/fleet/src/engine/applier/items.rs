//! A loop in an apply: its items in order, with one round trip for each run of them that has nothing
//! to do.

use fabprov_model::error::Result;

use super::changes::{Changes, has_ended};
use crate::config::TaskId;
use crate::engine::look_ahead::{self, Findings};
use crate::interrupt;
use crate::report::{Outcome, Status};

/// What is asked about behind an item with work to do is asked in vain, so it is kept in proportion.
const LOOK_GROWTH: usize = 8;

pub async fn converge(changes: &Changes<'_>, id: TaskId) -> Result<Outcome> {
    let host = changes.host;
    host.refresh_facts_for(id).await?;
    let listed = host.tasks.borrow_mut().list_parts(id)?;
    let parts = match listed {
        Ok(parts) => parts,
        Err(skipped) => return Ok(skipped),
    };
    let (mut outcomes, mut reach) = (Vec::new(), parts.len());
    while let rest @ [_, ..] = &parts[outcomes.len()..] {
        if interrupt::is_requested() {
            outcomes.resize(parts.len(), Outcome::interrupted());
            break;
        }
        let ahead = &rest[..reach.min(rest.len())];
        let mut findings = Findings::default();
        if host.refresh_facts_for(id).await.is_ok()
            && let Some(answers) = look_ahead::ask(host, ahead, Vec::new())
        {
            findings = answers.await;
        }
        let Findings { settled, next } = findings;
        reach = (settled.len() + 1) * LOOK_GROWTH;
        let unsettled = ahead.get(settled.len());
        outcomes.extend(settled);
        let Some(part) = unsettled else { continue };
        match changes.converge_with_retries(*part, next).await {
            Ok(outcome) => outcomes.push(outcome),
            Err(error) if has_ended(&error) => outcomes.push(host.outcome_of_error(id, error)),
            Err(error) => {
                outcomes.push(Outcome::failed(error));
                let blocked = Outcome::because(Status::Blocked, "an earlier item was cut short");
                outcomes.resize(parts.len(), blocked);
            }
        }
    }
    let has_paid =
        |it: &Outcome| matches!(it.status, Status::Ok | Status::Changed | Status::Skipped);
    let all_have_paid = outcomes.iter().all(has_paid);
    if all_have_paid {
        host.pay(id.into()).await?;
    }
    Ok(host.tasks.borrow_mut().finish_items(id, outcomes))
}
