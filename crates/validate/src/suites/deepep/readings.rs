//! What each host has installed, and what each run of a test gave.

use fabprov_host::facts::health::{Login, Traffic};
use fabprov_model::bench;
use fabprov_model::error::Result;
use fabprov_protocol::Ending;
use serde::{Deserialize, Serialize};

use super::test::Test;
use crate::results::Finding;

#[derive(Default, Serialize, Deserialize)]
pub struct Readings {
    /// For each host.
    pub logins: Vec<bench::Outcome<Login>>,
    pub runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub test: Test,
    /// Positions among the suite's hosts.
    pub team: Vec<usize>,
    pub outcome: Outcome,
    /// Each host's counters before and after, if the test should have used the adapters. `None` for a
    /// host that did not answer.
    pub traffic: Vec<Option<(Traffic, Traffic)>>,
    pub diagnosis: Diagnosis,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// What each node printed.
    pub logs: Vec<String>,
    /// What mpirun itself printed.
    pub launcher_log: String,
    /// Of each node's job, or of the one mpirun. An error means that the host was lost.
    pub endings: Vec<Result<Ending>>,
    /// Why it was taken to have hung.
    pub hang: Option<String>,
}

/// What was found out after a hang.
#[derive(Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub faults: Vec<Finding>,
    /// What else was learned, such as the checks that passed.
    pub notes: Vec<String>,
}
