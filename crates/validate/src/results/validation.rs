//! A concluded validation, as it is printed and stored.

use std::collections::BTreeMap;

use fabprov_model::bench::gpu::Telemetry;
use serde::{Deserialize, Serialize};

use super::coverage::{Coverage, Verdict};
use super::finding::Finding;
use super::measurement::Measurement;
use super::subject::Subject;
use super::suite::Suite;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub verdict: Verdict,
    /// By host. This and `coverage` are empty in a run of format 1.
    #[serde(default)]
    pub verdicts: BTreeMap<String, Verdict>,
    #[serde(default)]
    pub coverage: Vec<Coverage>,
    /// Those that were started.
    #[serde(default)]
    pub suites: Vec<Suite>,
    pub findings: Vec<Finding>,
    pub measurements: Vec<Measurement>,
    pub sensors: Vec<Sensors>,
    /// A run stores these as files of their own.
    #[serde(skip)]
    pub logs: Vec<Log>,
}

/// All that a test program printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Log {
    /// Fit for a file name, as in `deepep-internode-node1`.
    pub name: String,
    pub text: String,
}

/// What a GPU reported while it was under load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sensors {
    pub subject: Subject,
    #[serde(flatten)]
    pub telemetry: Telemetry,
}
