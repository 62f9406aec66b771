//! Inventories, playbooks, variables and templates. Every error here is bad input.

mod boolean;
mod claims;
mod decode;
mod derived;
mod document;
mod fabric;
mod graph;
mod groups;
mod host_tables;
mod hosts;
pub mod import;
mod inventory;
mod items;
mod limit;
mod lineup;
mod once;
mod overrides;
mod playbook;
mod project;
mod rollout;
mod secret;
pub mod shapes;
mod shell;
mod sources;
mod tags;
mod task;
mod template;
mod this_machine;
mod units;
mod warnings;

pub use document::{Node, read_limited};
pub use fabric::FabricSettings;
pub use graph::{Graph, TaskId};
pub use hosts::{Host, HostKeys, SshClient, SshSettings, expand_hosts, host_list, split_host_list};
pub use inventory::Inventory;
pub use items::Item;
pub use playbook::{COPY_OF, bundled_playbook, bundled_playbooks};
pub use project::{Place, Project, Selection};
pub use rollout::{DrainSettings, DrainWith, Hook, Hooks, Rollout};
pub use tags::Tags;
pub use task::Task;
pub use template::{HostsWithFacts, Scope};
pub use units::{Interval, Share, Text, Within};

/// The choice that `wrong` is likely a slip for.
fn nearest<'a>(wrong: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance =
        |choice: &str| strsim::damerau_levenshtein(&wrong.to_lowercase(), &choice.to_lowercase());
    let near = choices.into_iter().filter(|choice| distance(choice) <= wrong.len().div_ceil(3));
    near.min_by_key(|choice| distance(choice))
}

/// "did you mean ...?", or else the choices.
pub fn suggest<'a>(wrong: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 24;
    let choices: Vec<_> = choices.into_iter().collect();
    match nearest(wrong, choices.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if choices.is_empty() => "there are none to choose from".into(),
        None if choices.len() > SHOWN => {
            format!("the choices are {}, and more", choices[..SHOWN].join(", "))
        }
        None => format!("the choices are {}", choices.join(", ")),
    }
}
