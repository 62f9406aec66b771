//! `fabprov graph`

use std::collections::HashSet;
use std::fmt::Write;

use clap::Args;
use fabprov_fleet::config;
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
        let is_in_use = |graph: &&config::Graph| {
            let mut in_use = project.hosts.iter().map(|(host, _)| project.graph_of(host));
            project.hosts.is_empty() || in_use.any(|it| std::ptr::eq(it, *graph))
        };
        let graphs = project.graphs().iter().filter(is_in_use);
        let mut dot = String::new();
        for (graph, &id) in graphs.flat_map(|it| it.order().iter().map(move |id| (it, id))) {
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
        // Groups with playbooks of their own may share tasks.
        let mut seen = HashSet::new();
        let lines: String = dot.split_inclusive('\n').filter(|line| seen.insert(*line)).collect();
        print(&format!("digraph tasks {{\n  rankdir=LR;\n  node [shape=box];\n{lines}}}\n"));
        Ok(Exit::Done)
    }
}
