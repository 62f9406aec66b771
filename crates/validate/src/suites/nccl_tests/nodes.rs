//! Which nodes to test.

use std::collections::BTreeSet;

use fabprov_fleet::config::expand_hosts;
use serde::{Deserialize, Serialize};

use crate::results::{Code, Finding, Severity, Subject};

const MOST_NODES: i64 = 10_000;

/// The `nodes` setting: a count, or names and ranges.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Nodes {
    /// The scheduler picks them.
    Any(usize),
    Named(Vec<String>),
}

impl TryFrom<toml::Value> for Nodes {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let bad = || {
            format!(
                "expected a count from 1 to {MOST_NODES}, or names as in [\"gpu[1-4]\"], not {value}"
            )
        };
        let patterns = match &value {
            toml::Value::Integer(count @ 1..=MOST_NODES) => return Ok(Self::Any(*count as usize)),
            toml::Value::Array(patterns) if !patterns.is_empty() => patterns.as_slice(),
            pattern => std::slice::from_ref(pattern),
        };
        let mut names = Vec::new();
        for pattern in patterns {
            names.extend(
                expand_hosts(pattern.as_str().ok_or_else(bad)?)
                    .map_err(|error| error.to_string())?,
            );
        }
        let mut seen = BTreeSet::new();
        match names.iter().find(|name| !seen.insert(*name)) {
            Some(twin) => Err(format!("the node {twin} is listed twice")),
            None => Ok(Self::Named(names)),
        }
    }
}

impl Nodes {
    pub fn count(&self) -> usize {
        match self {
            Self::Any(count) => *count,
            Self::Named(names) => names.len(),
        }
    }

    /// None where the scheduler picks them.
    pub fn names(&self) -> &[String] {
        match self {
            Self::Any(_) => &[],
            Self::Named(names) => names,
        }
    }

    /// Whether a node that the scheduler lists is of interest.
    pub fn admit(wanted: Option<&Self>, name: &str) -> bool {
        !matches!(wanted, Some(Self::Named(names)) if !names.iter().any(|wanted| wanted == name))
    }
}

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
