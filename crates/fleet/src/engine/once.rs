//! A `once` task, as its host tells of it and as the other hosts hear of it.

use std::collections::HashMap;

use super::host_run::HostRun;
use super::meetings::{News, Seats};
use crate::config::{Host, Project, TaskId, host_list};
use crate::interrupt;
use crate::report::{HostReport, Outcome, Status};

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

/// A host that did not hear of a change has no debt for it, so the operator has to be told.
/// `reports` are in the order of the project's hosts.
pub fn note_missed_handlers(project: &Project, reports: &mut [HostReport]) {
    for (place, (runner, _)) in project.hosts.iter().enumerate() {
        let own =
            project.graph_of(runner).tasks().filter(|it| it.once.is_some() && it.is_for(runner));
        for task in own {
            let with = |report: &HostReport, wanted: &[Status]| {
                let mut tasks = report.tasks.iter();
                tasks.position(|it| it.name == task.name && wanted.contains(&it.outcome.status))
            };
            let Some(changed) = with(&reports[place], &[Status::Changed, Status::WouldChange])
            else {
                continue;
            };
            let by_name: HashMap<_, _> = reports.iter().map(|it| (&it.name, it)).collect();
            let has_heard = |host: &Host| {
                let heard = |it: &&HostReport| with(it, &[Status::Skipped, Status::KnownAfter]);
                host.name == runner.name || by_name.get(&host.name).and_then(heard).is_some()
            };
            let has_handler = |host: &Host| {
                let graph = project.graph_of(host);
                let id = graph.twin_of(task);
                id.is_some_and(|id| graph.debtors(id).iter().any(|it| graph[*it].is_for(host)))
            };
            let missed =
                project.inventory.hosts.iter().filter(|it| !has_heard(it) && has_handler(it));
            let missed: Vec<_> = missed.map(|host| &host.name).collect();
            if !missed.is_empty() {
                reports[place].tasks[changed].outcome.notes.push(format!(
                    "the change does not reach its handlers on {}, and no later run makes up for that",
                    host_list(&missed)
                ));
            }
        }
    }
}
