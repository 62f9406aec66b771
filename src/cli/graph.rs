//! `fabprov graph`

use std::fmt::Write;

use clap::Args;
use fabprov_host::resources::Role;
use fabprov_model::error::Result;

use super::suites::SuiteOptions;
use super::{Exit, Hosts, print};

#[derive(Args)]
pub struct Graph {
    #[command(flatten)]
    hosts: Hosts,
}

impl Graph {
    /// A task's name holds no quote or backslash, so it needs no escaping.
    pub(super) fn run(self) -> Result<Exit> {
        let project = self.hosts.load()?;
        // It doubles as a check of the whole project that needs no host.
        SuiteOptions::default().load(Some(&project))?;
        let graph = &project.graph;
        let mut dot = String::from("digraph tasks {\n  rankdir=LR;\n  node [shape=box];\n");
        for &id in graph.order() {
            let task = &graph[id];
            let look = match task.kind.role {
                role if role == Role::Reboot || task.disruptive => ", color=red",
                Role::CrossHost => ", peripheries=2",
                _ if task.is_check => ", style=rounded",
                _ => "",
            };
            let _ =
                writeln!(dot, "  \"{0}\" [label=\"{0}\\n{1}\"{look}];", task.name, task.kind.name);
            for before in graph.dependencies(id) {
                let look = if graph.causes(id).contains(&before) {
                    " [style=dashed, label=\"on_change\"]"
                } else {
                    ""
                };
                let _ = writeln!(dot, "  \"{}\" -> \"{}\"{look};", graph[before].name, task.name);
            }
        }
        print(&(dot + "}\n"));
        Ok(Exit::Done)
    }
}
