//! Refuses two tasks of one host that would each undo the other.

use std::collections::HashMap;

use fabprov_model::error::Result;

use super::template::{MOST_RESULTS_KEPT, root_of};
use super::{Project, Scope, Task};

pub(super) fn check(project: &Project) -> Result<()> {
    let mut seen: Vec<(Vec<&Task>, &Scope)> = Vec::new();
    for (host, scope) in &project.hosts {
        // Conditions that only the host can judge may well exclude each other.
        let is_certain =
            |task: &Task| !task.condition_uses("facts") && !task.condition_uses("tasks");
        let claims = |task: &&Task| task.kind.claims && task.is_for(host) && is_certain(task);
        let tasks: Vec<_> = project.graph_of(host).tasks().filter(claims).collect();
        let is_alike = |(others, other): &(Vec<&Task>, &Scope)| {
            let mut names = tasks.iter().flat_map(|task| &task.references);
            others.iter().map(|it| &it.identity).eq(tasks.iter().map(|it| &it.identity))
                && names.all(|(name, _)| scope.agrees_with(other, root_of(name)))
        };
        if !seen.iter().any(is_alike) {
            check_host(&tasks, scope)
                .map_err(|error| error.context(format!("on {}", host.name)))?;
            seen.extend((seen.len() < MOST_RESULTS_KEPT).then_some((tasks, scope)));
        }
    }
    Ok(())
}

fn check_host(tasks: &[&Task], scope: &Scope) -> Result<()> {
    let mut claimants = HashMap::new();
    for task in tasks {
        // One that the tags leave out need not have its variables.
        let steps = task.known_steps(scope).unwrap_or_default();
        for claim in steps.iter().filter_map(|step| step.spec.resource().claimed()) {
            let who = match claimants.insert(claim.clone(), &task.name) {
                None => continue,
                Some(first) if *first == task.name => format!("two items of `{first}`"),
                Some(first) => format!("the tasks `{first}` and `{}`", task.name),
            };
            return Err(task
                .span
                .error(format!("{who} set {claim}, and each would undo the other"))
                .hint("give the whole list in one of them"));
        }
    }
    Ok(())
}
