//! The kinds of log, and what one is held to.

use fabprov_fleet::profiles::{Catalog, Profile};
use serde::Serialize;

use crate::results::{Code, Finding, Subject};
use crate::values::Floors;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Kind {
    #[serde(rename = "nccl-tests")]
    NcclTests,
    #[serde(rename = "deepep-intranode")]
    Intranode,
    #[serde(rename = "deepep-internode")]
    Internode,
    #[serde(rename = "deepep-low-latency")]
    LowLatency,
    #[serde(rename = "deepep-v2")]
    DeepepV2,
    /// One of DeepEP's tests, which did not get far enough to show which.
    #[serde(rename = "deepep")]
    Deepep,
    #[serde(rename = "deepep-build")]
    Build,
    /// Only the errors of a launcher, of CUDA or of NVSHMEM.
    #[serde(rename = "job")]
    Job,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::NcclTests => "nccl-tests",
            Self::Intranode => "DeepEP intranode",
            Self::Internode => "DeepEP internode",
            Self::LowLatency => "DeepEP low-latency",
            Self::DeepepV2 => "DeepEP V2",
            Self::Deepep => "DeepEP",
            Self::Build => "a build of DeepEP",
            Self::Job => "a job",
        }
    }
}

/// What carried the low-latency test's data. Its log does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LowLatencyPath {
    /// One node, as the test is shipped
    Nvlink,
    /// With --disable-nvlink, or across nodes
    Ibgda,
}

/// What a log is held to.
#[derive(Clone)]
pub struct Standard<'a> {
    /// Of every measurement and finding.
    pub subject: Subject,
    pub profile: Option<&'a Profile>,
    pub floors: &'a Floors,
    /// Where to look up the GPU that the log names, when there is no `profile`.
    pub catalog: Option<&'a Catalog>,
    /// The test that was started. A log without it does not pass.
    pub expect: Option<Kind>,
    pub path: Option<LowLatencyPath>,
    /// NCCL was made to use Ring, which runs at the speed of a large job at any size.
    pub ring: bool,
    /// Whoever ran the test judges its exit status, which is all that shows DeepEP V2's checks.
    pub exit_is_judged: bool,
    /// How many ranks must have printed.
    pub ranks: Option<usize>,
}

impl<'a> Standard<'a> {
    pub fn new(subject: Subject, profile: Option<&'a Profile>, floors: &'a Floors) -> Self {
        Self {
            subject,
            profile,
            floors,
            catalog: None,
            expect: None,
            path: None,
            ring: false,
            exit_is_judged: false,
            ranks: None,
        }
    }

    pub(super) fn finding(&self, code: Code, evidence: impl std::fmt::Display) -> Finding {
        Finding::new(code, self.subject.clone(), evidence)
    }
}
