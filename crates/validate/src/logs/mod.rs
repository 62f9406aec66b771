//! Reads and judges the logs of nccl-tests and DeepEP, in bounded memory.
//!
//! ```
//! use fabprov::validate::logs::{Kind, LowLatencyPath, Reader, Standard};
//! use fabprov::validate::{Floors, Subject, Verdict};
//!
//! let mut reader = Reader::default();
//! reader.line("[rank 0] Dispatch + combine bandwidth: 44.10 GB/s, avg_t=500.00 us");
//! assert_eq!(reader.kinds(), [Kind::LowLatency]);
//!
//! let floors = Floors::default();
//! let found = reader.judge(&Standard {
//!     expect: Some(Kind::LowLatency),
//!     path: Some(LowLatencyPath::Ibgda),
//!     ..Standard::new(Subject::host("node1"), None, &floors)
//! });
//! assert_eq!(found.verdict, Verdict::Incomplete);
//! ```
//!
//! - [`Reader::line`] takes one line, or several. Prefixes, colours and other programs' text are
//!   ignored. One reader takes one node's log, or several nodes' merged.
//! - [`Reader::judge`] gives the figures, with their floors, and the findings. It passes only a log
//!   that is whole, checked and fast enough. A log does not show the exit status, or that a node is
//!   missing from it altogether: whoever ran the test judges those.
//! - A profile's floors hold for the test's default workload on full nodes. The user's [`Floors`]
//!   always hold; [`DEEPEP_METRICS`] and [`NCCL_TESTS_METRICS`] list those that a log is held to.

mod deepep;
mod nccl;
mod span;
mod symptoms;
mod text;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

pub use deepep::v2::Workload;
use fabprov_fleet::profiles::{Catalog, Profile};
use fabprov_model::error::{Context, Error, Result};
use serde::Serialize;
pub use span::Span;

use super::metric::Metric;
use super::{Code, Finding, Floors, Severity, Subject, Validation};

pub const DEEPEP_METRICS: &[Metric] = &[
    Metric::IntranodeDispatchFp8,
    Metric::IntranodeDispatchBf16,
    Metric::IntranodeCombine,
    Metric::InternodeDispatchFp8,
    Metric::InternodeDispatchBf16,
    Metric::InternodeCombine,
    Metric::LowLatencyNvlink,
    Metric::LowLatencyIbgda,
    Metric::ScaleUp,
    Metric::ScaleOut,
];

pub const NCCL_TESTS_METRICS: &[Metric] = &[
    Metric::NodeAllReduce,
    Metric::PairAllReduce,
    Metric::FleetAllReduce,
    Metric::CrossDomainAllReduce,
    Metric::Busbw,
];

/// Enough of a file to tell JSON from a table.
const OPENING_BYTES: u64 = 1 << 16;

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

    fn finding(&self, code: Code, evidence: impl std::fmt::Display) -> Finding {
        Finding::new(code, self.subject.clone(), evidence)
    }
}

#[derive(Default)]
pub struct Reader {
    nccl: nccl::Log,
    deepep: deepep::Log,
    symptoms: symptoms::Symptoms,
}

impl Reader {
    pub fn line(&mut self, text: &str) {
        for line in text.split(['\n', '\r']).filter(|line| !line.is_empty()) {
            let line = text::plain(line);
            self.nccl.line(&line);
            self.deepep.line(&line);
            self.symptoms.line(&line);
        }
    }

    /// Reads a whole log, and refuses what is none. `name` is for errors.
    pub fn read(mut input: impl Read, name: &str) -> Result<Self> {
        let unreadable = || format!("cannot read {name}");
        let (mut reader, mut opening) = (Self::default(), Vec::new());
        input.by_ref().take(OPENING_BYTES).read_to_end(&mut opening).with_context(unreadable)?;
        let input = BufReader::with_capacity(1 << 16, opening.as_slice().chain(input));
        if nccl::json::starts(&opening) {
            let errors;
            (reader.nccl, errors) = nccl::json::read(input);
            // They are NCCL's last warnings, of a run that got as far as writing them.
            errors.iter().for_each(|error| reader.symptoms.line(&format!("NCCL WARN {error}")));
        } else {
            text::each_line(input, |line| reader.line(line)).with_context(unreadable)?;
        }
        if reader.kinds().is_empty() {
            return Err(Error::new(format!("{name} is not a log of nccl-tests or DeepEP"))
                .hint("give what the test printed, stdout and stderr together, as plain text"));
        }
        Ok(reader)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        Self::read(File::open(path).with_context(|| format!("cannot read {name}"))?, &name)
    }

    /// The tests that the log is of: none if it is no such log.
    pub fn kinds(&self) -> Vec<Kind> {
        let mut kinds = self.deepep.kinds();
        // DeepEP's logs hold NCCL's debug text too.
        if self.nccl.has_run() || self.nccl.recognised() && kinds.is_empty() {
            kinds.insert(0, Kind::NcclTests);
        }
        kinds
    }

    /// How many ranks and nodes the last run of nccl-tests lists.
    pub fn ranks_and_nodes(&self) -> Option<(usize, usize)> {
        self.nccl.ranks_and_nodes()
    }

    /// What the log holds, with its figures as it printed them.
    pub fn summary(&self) -> Vec<String> {
        [self.nccl.summary(), self.deepep.summary()].concat()
    }

    pub fn judge(&self, standard: &Standard) -> Validation {
        let (mut found, mut shown) = (Validation::default(), self.kinds());
        if shown.contains(&Kind::NcclTests) {
            self.nccl.judge(standard, &mut found);
        }
        self.deepep.judge(standard, self.symptoms.has(Code::IBGDA_FAILED), &mut found);

        shown.retain(|&kind| {
            kind != Kind::Deepep && (kind != Kind::NcclTests || self.nccl.has_run())
        });
        let absent = match standard.expect {
            Some(kind) => {
                (!shown.contains(&kind)).then(|| format!("no output of {}", kind.label()))
            }
            None => shown.is_empty().then(|| "it holds no figures".to_owned()),
        };
        found.findings.extend(absent.map(|what| standard.finding(Code::LOG_CUT_SHORT, what)));

        let finished = !found.findings.iter().any(|finding| finding.code == Code::LOG_CUT_SHORT);
        let symptoms = self.symptoms.findings(standard, finished, &found.findings);
        // A death explains what is missing.
        if symptoms.iter().any(|finding| finding.severity == Severity::Failure) {
            let explained = [Code::LOG_CUT_SHORT, Code::LOG_NO_FLOOR];
            found.findings.retain(|finding| !explained.contains(&finding.code));
        }
        found.findings.extend(symptoms);
        found.conclude()
    }
}

/// Judges a saved log. Without a `profile`, the one for the GPU that it names is used.
pub fn read_file(path: &Path, profile: Option<&Profile>, catalog: &Catalog) -> Result<Validation> {
    let floors = Floors::default();
    let standard = Standard::new(Subject::Log, profile, &floors);
    Ok(Reader::open(path)?.judge(&Standard { catalog: Some(catalog), ..standard }))
}
