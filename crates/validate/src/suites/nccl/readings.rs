//! What each NCCL job gave.

use fabprov_model::bench::Failure;
use fabprov_model::bench::nccl::{Network, Operation};
use fabprov_model::bench::pattern::Faults;
use fabprov_model::stat::Stat;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Readings {
    pub nodes: Vec<NodeReadings>,
    /// Of the jobs across nodes, as far as they were started.
    pub between: Vec<JobReadings>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodeReadings {
    pub nvlink_domain: Option<String>,
    pub job: JobReadings,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobReadings {
    pub nccl_version: i32,
    pub rows: Vec<Row>,
    /// The operations that reached their last size.
    pub swept: Vec<Operation>,
    /// For each rank of a job across nodes.
    pub networks: Vec<Network>,
    /// What ended it early.
    pub stops: Vec<Stop>,
    pub is_finished: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub operation: Operation,
    pub bytes: usize,
    pub busbw: Stat,
    pub faults: Faults,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    /// A host and its GPU. `None` where no one rank is to blame.
    pub rank: Option<(usize, usize)>,
    pub stage: String,
    pub failure: Failure,
}
