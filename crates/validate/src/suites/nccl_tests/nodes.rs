//! Which nodes to test.

use std::collections::BTreeSet;

use fabprov_fleet::schedulers::Nodes;
use serde::{Deserialize, Serialize};

use crate::results::{Code, Finding, Severity, Subject};

/// What was learnt of the nodes before the test.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub problems: Vec<Finding>,
    /// Nodes that were taken for CPU nodes.
    pub without_gpus: Vec<String>,
}

/// A node that could be tested, unless it has a problem.
pub struct Candidate {
    pub name: String,
    pub problem: Option<Finding>,
}

/// The nodes that are fit to test, if there are enough. With no `wanted`, all of them.
pub fn choose(
    wanted: Option<&Nodes>,
    candidates: Vec<Candidate>,
    found: &mut Survey,
) -> Option<Nodes> {
    let known: BTreeSet<_> = candidates.iter().map(|candidate| &candidate.name).collect();
    for name in wanted.map_or(&[][..], Nodes::names).iter().filter(|name| !known.contains(name)) {
        let finding = Finding::new(
            Code::NODE_UNAVAILABLE,
            Subject::host(name),
            "the scheduler does not list it",
        );
        found.problems.push(finding.fix("correct `nodes`, `partition` or `node_selector`"));
    }
    let fit = candidates.iter().filter(|candidate| candidate.problem.is_none());
    let fit: Vec<_> = fit.map(|candidate| candidate.name.clone()).collect();
    let count = match wanted {
        Some(Nodes::Any(count)) => Some(*count),
        _ => None,
    };
    let enough = fit.len() >= count.unwrap_or(1);
    let listed = candidates.len();
    for mut problem in candidates.into_iter().filter_map(|candidate| candidate.problem) {
        // Any nodes will do, so one that is merely out of service takes nothing from the test.
        if count.is_some() && enough && problem.severity == Severity::NotRun {
            problem.severity = Severity::Warning;
        }
        found.problems.push(problem);
    }
    if !enough {
        let needed = count.map(|count| format!(", and `nodes` is {count}")).unwrap_or_default();
        let evidence = format!("{} of {listed} nodes can run the test{needed}", fit.len());
        found.problems.push(Finding::new(Code::TOO_FEW_NODES, Subject::Fleet, evidence));
    }
    enough.then(|| count.map_or(Nodes::Named(fit), Nodes::Any))
}
