//! A `once` task, as its host tells of it and as the other hosts hear of it.

use super::host_run::HostRun;
use super::meetings::{News, Seats};
use crate::config::TaskId;
use crate::interrupt;
use crate::report::{Outcome, Status};

/// Call it when any task has ended.
pub fn tell_others(host: &HostRun<'_>, seats: &Seats<'_>, id: TaskId) {
    if let Some(status) = host.status(id).filter(|_| seats.runs_once(id)) {
        seats.tell(id, News::Ended(status, host.tasks.borrow().shown(id)));
    }
}

/// Waits for the task's host. If it changed anything there, this host's `on_change` tasks are
/// noted as owed.
pub async fn follow(host: &HostRun<'_>, seats: &Seats<'_>, id: TaskId, other: &str) -> Outcome {
    let name = &host.graph[id].name;
    let (status, reason) = match interrupt::unless_requested(seats.hear(id)).await {
        None => return Outcome::interrupted(),
        Some(News::LeftOut) => (
            Status::Held,
            format!("it runs on {other}, which is not in this run; add that to --limit"),
        ),
        Some(News::NotReached) => (Status::Blocked, format!("{name} could not run on {other}")),
        Some(News::Ended(status, shown)) => {
            host.tasks.borrow_mut().hear(id, shown);
            if matches!(status, Status::Changed | Status::WouldChange) {
                host.owe_for(id);
            }
            match status {
                Status::Failed => (Status::Blocked, format!("{name} failed on {other}")),
                Status::Blocked | Status::Held => {
                    (status, format!("{name} did not run on {other}"))
                }
                _ if status.is_pending() => (Status::KnownAfter, format!("{name} on {other}")),
                _ => (Status::Skipped, format!("it runs on {other}")),
            }
        }
    };
    Outcome::because(status, reason)
}
