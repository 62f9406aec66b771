//! What a scheduler says of a node.

/// Begins every reason that fabprov gives. It is how a node that fabprov took out is known, so it
/// must never change.
pub const TAG: &str = "fabprov: ";

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    InService,
    /// With the reason, less its tag.
    OutByUs(String),
    OutByOthers(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    pub standing: Standing,
    /// `None` while the scheduler does not hear from it.
    pub boot: Option<Boot>,
    /// Makes a change fail if the node has changed since. Slurm has nothing like it.
    pub version: String,
}

/// The boot in which the scheduler last heard from a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Boot {
    Id(String),
    SecondsAgo(u64),
}
