//! `once`: which host runs a task for all of them.
//!
//! The inventory decides, and `--limit` does not: another host would make another key.

use fabprov_model::error::Result;

use super::boolean::parse_boolean;
use super::document::{Node, Span, Value};
use super::{Graph, Host, suggest};

pub struct Once {
    /// `None` if no host is in the task's groups.
    pub host: Option<String>,
    span: Span,
}

/// A key that is true, false or a name. `None` for false, and no name for true.
pub(super) fn switch_or_name(node: Option<&Node>) -> Result<Option<Option<&Node>>> {
    let Some(node) = node else { return Ok(None) };
    let switch = match node.value {
        Value::Bool(is_on) => Some(is_on),
        _ => parse_boolean(&node.decode::<String>()?),
    };
    Ok(switch.map_or(Some(Some(node)), |is_on| is_on.then_some(None)))
}

impl Once {
    pub(super) fn read(node: Option<&Node>) -> Result<Option<Self>> {
        let Some((named, node)) = switch_or_name(node)?.zip(node) else { return Ok(None) };
        Ok(Some(Self { host: named.map(Node::decode).transpose()?, span: node.span.clone() }))
    }
}

/// `once = true` means the first host that has the task.
pub(super) fn choose_hosts(graphs: &mut [Graph], hosts: &[Host]) -> Result<()> {
    let mut chosen = Vec::new();
    for (lineup, graph) in graphs.iter().enumerate() {
        for &id in graph.order() {
            let task = &graph[id];
            let Some(once) = &task.once else { continue };
            let has_it = |graph: &Graph| graph.twin_of(task).is_some();
            let lineups: Vec<_> = graphs.iter().map(has_it).collect();
            let fit = || hosts.iter().filter(|it| lineups[it.lineup] && task.is_in_groups(it));
            let host = fit().find(|host| once.host.as_ref().is_none_or(|name| *name == host.name));
            if let (None, Some(name)) = (host, &once.host) {
                return Err(once
                    .span
                    .error(format!("task `{}`: no host named `{name}` has this task", task.name))
                    .hint(suggest(name, fit().map(|host| host.name.as_str()))));
            }
            if let Some(cause) = graph.causes(id).into_iter().find(|it| graph[*it].once.is_none()) {
                let (name, cause) = (&task.name, &graph[cause].name);
                return Err(once
                    .span
                    .error(format!(
                        "`{name}` runs once, so it would miss changes of `{cause}` on other hosts"
                    ))
                    .hint("to answer one host's changes, choose that host with `groups` instead"));
            }
            let waits_for_no_other_host = |other: &Graph| {
                other.twin_of(task).is_some_and(|it| other.cross_host_ancestor(it).is_none())
            };
            if let Some(cross_host) = graph.cross_host_ancestor(id)
                && graphs.iter().any(waits_for_no_other_host)
            {
                let (name, cross_host) = (&task.name, &graph[cross_host].name);
                return Err(once
                    .span
                    .error(format!(
                        "`{name}` runs once, and comes after the cross-host task `{cross_host}` on some hosts only"
                    ))
                    .hint("they could wait for each other for ever: give all of them that task's playbook"));
            }
            chosen.push((lineup, id, host.map(|host| host.name.clone())));
        }
    }
    for (lineup, id, host) in chosen {
        if let Some(once) = &mut graphs[lineup][id].once {
            once.host = host;
        }
    }
    Ok(())
}
