//! The nodes that a scheduler's table asks for, and those that the scheduler has.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::config::expand_hosts;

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

/// A node that is to be reached through its scheduler.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    /// Where the other nodes reach it.
    pub address: String,
    pub gpus: usize,
    /// What its labels call the group of nodes that share their leaves.
    pub unit: Option<String>,
    /// Why nothing can be started on it.
    pub obstacle: Option<String>,
}

/// With a count, the first that are available. A named node that is not listed is kept, as leaving
/// it out would let it pass unseen.
pub fn choose(wanted: Option<&Nodes>, mut listed: Vec<Listed>) -> Vec<Listed> {
    listed.retain(|node| Nodes::admit(wanted, &node.name));
    if let Some(Nodes::Any(count)) = wanted {
        listed.sort_by_key(|node| node.obstacle.is_some());
        listed.truncate(*count);
    }
    for name in wanted.map_or(&[][..], Nodes::names) {
        if listed.iter().all(|node| node.name != *name) {
            let obstacle = Some("the scheduler does not list it".into());
            listed.push(Listed {
                name: name.clone(),
                address: name.clone(),
                gpus: 0,
                unit: None,
                obstacle,
            });
        }
    }
    listed
}
