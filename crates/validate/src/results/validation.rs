//! A concluded validation, as it is printed and stored.

use std::collections::BTreeMap;

use fabprov_fleet::schedulers::Proof;
use fabprov_model::bench::gpu::Telemetry;
use serde::{Deserialize, Serialize};

use super::code::Severity;
use super::coverage::{CheckResult, Coverage, Verdict};
use super::curve::Curve;
use super::finding::Finding;
use super::map::Map;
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
    /// Of a burn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curves: Vec<Curve>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fabric: Option<Map>,
    /// A run stores these as files of their own.
    #[serde(skip)]
    pub logs: Vec<Log>,
}

impl Validation {
    /// What it shows of one host. Only a fault that is the host's own counts as its failure: one between
    /// two hosts, or of the whole fleet, may be another's.
    pub fn proof_of(&self, host: &str) -> Proof {
        let rows = || self.coverage.iter().filter(|row| row.hosts.iter().any(|it| it == host));
        let suites = |result| {
            rows().filter(|row| row.result == result).map(|row| row.suite.clone()).collect()
        };
        let describe =
            |it: &Finding| format!("{} {}: {}", it.code.id(), it.subject, it.full_evidence());
        let mut failures = self.findings.iter().filter(|it| it.severity == Severity::Failure);
        let own = failures.find(|it| it.subject.host_name() == Some(host));
        match (self.verdicts.get(host), own, rows().min_by_key(|row| row.result)) {
            (Some(Verdict::Pass), ..) => Proof::Passed { suites: suites(CheckResult::Pass) },
            (Some(Verdict::Fail), Some(own), _) => {
                Proof::Failed { suites: suites(CheckResult::Fail), finding: describe(own) }
            }
            (_, _, Some(Coverage { suite, check, reason: Some(reason), .. })) => {
                Proof::Unproven(format!("{suite} did not pass {check}: {reason}"))
            }
            _ => Proof::Unproven("it was not validated".into()),
        }
    }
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
