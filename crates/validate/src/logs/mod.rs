//! Reads and judges the logs of nccl-tests and DeepEP, in bounded memory.
//!
//! - [`Reader::line`] takes one line, or several. Prefixes, colours and other programs' text are
//!   ignored. One reader takes one node's log, or several nodes' merged.
//! - [`Reader::judge`] gives the figures, with their floors, and the findings. It passes only a log
//!   that is whole, checked and fast enough. A log does not show the exit status, or that a node is
//!   missing from it altogether: whoever ran the test judges those.
//! - A profile's floors hold for the test's default workload on full nodes. The user's [`Floors`]
//!   always hold; [`DEEPEP_METRICS`] and [`NCCL_TESTS_METRICS`] list those that a log is held to.

mod deepep;
mod errors;
mod nccl;
mod report;
mod standard;
mod text;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

pub use deepep::v2::Workload;
use fabprov_fleet::profiles::{Catalog, Profile};
use fabprov_model::error::{Context, Error, Result};
use fabprov_model::metric::Metric;
use flate2::read::MultiGzDecoder;
pub use report::Report;
pub use standard::{Kind, LowLatencyPath, Standard};

use crate::results::{Code, Ledger, Severity, Subject, Validation};
use crate::values::Floors;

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
const GZIP: [u8; 2] = [0x1f, 0x8b];

#[derive(Default)]
pub struct Reader {
    nccl: nccl::Log,
    deepep: deepep::Log,
    errors: errors::Sightings,
    /// It holds the command line of a test.
    names_a_test: bool,
}

impl Reader {
    pub fn line(&mut self, text: &str) {
        for line in text.split(['\n', '\r']).filter(|line| !line.is_empty()) {
            let line = text::plain(line);
            self.nccl.line(&line);
            self.deepep.line(&line);
            self.errors.line(&line);
            let command = text::pattern!(r"(?:mpirun|mpiexec|srun) .*(?:_perf|test_[a-z_]+\.py)");
            self.names_a_test = self.names_a_test || command.is_match(&line);
        }
    }

    /// Reads a whole log, and refuses what is none. `name` is for errors.
    pub fn read(mut input: impl Read, name: &str) -> Result<Self> {
        let unreadable = || format!("cannot read {name}");
        let mut magic = Vec::new();
        input.by_ref().take(2).read_to_end(&mut magic).with_context(unreadable)?;
        let input = magic.as_slice().chain(input);
        let mut input: Box<dyn Read> =
            if magic == GZIP { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        let (mut reader, mut opening) = (Self::default(), Vec::new());
        input.by_ref().take(OPENING_BYTES).read_to_end(&mut opening).with_context(unreadable)?;
        let input = BufReader::with_capacity(1 << 16, opening.as_slice().chain(input));
        if nccl::json::starts(&opening) {
            let errors;
            (reader.nccl, errors) = nccl::json::read(input);
            // They are NCCL's last warnings, of a run that got as far as writing them.
            for error in errors.iter().filter(|error| !error.trim().is_empty()) {
                reader.errors.line(&format!("NCCL WARN {error}"));
            }
        } else {
            text::each_line(input, |line| reader.line(line)).with_context(unreadable)?;
        }
        if reader.kinds().is_empty() {
            return Err(Error::new(format!("{name} is not a log of nccl-tests or DeepEP"))
                .hint("give what the job or the build printed, stdout and stderr together, as text or gzip"));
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
        if kinds.iter().all(|&kind| kind == Kind::Deepep) && self.errors.has(Code::BUILD_FAILED) {
            return vec![Kind::Build];
        }
        if kinds.is_empty() && (self.names_a_test || self.errors.show_a_job()) {
            kinds.push(Kind::Job);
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

    /// For a log by itself. It has three checks: its end, its data and its speed.
    pub fn judge(&self, standard: &Standard) -> Validation {
        let mut ledger = Ledger::default();
        self.examine(standard).enter_by_itself(&standard.subject, ledger.sheet("log"));
        ledger.conclude()
    }

    pub fn examine(&self, standard: &Standard) -> Report {
        let (mut found, mut shown) = (Report::default(), self.kinds());
        if shown.contains(&Kind::NcclTests) {
            self.nccl.judge(standard, &mut found);
        }
        self.deepep.judge(standard, self.errors.has(Code::IBGDA_FAILED), &mut found);

        shown.retain(|&kind| {
            ![Kind::Deepep, Kind::Build, Kind::Job].contains(&kind)
                && (kind != Kind::NcclTests || self.nccl.has_run())
        });
        let absent = match standard.expect {
            Some(kind) => {
                (!shown.contains(&kind)).then(|| format!("no output of {}", kind.label()))
            }
            None => shown.is_empty().then(|| "it holds no results".to_owned()),
        };
        found.findings.extend(absent.map(|what| standard.finding(Code::LOG_CUT_SHORT, what)));

        let are_separate = found.has(Code::LOG_SEPARATE_JOBS);
        let finished = !found.has(Code::LOG_CUT_SHORT) && !are_separate;
        found.is_whole = finished && !found.measurements.is_empty();
        found.is_checked = found.is_whole && !found.has(Code::LOG_UNCHECKED);
        found.is_held_to_a_floor = found.measurements.iter().any(|it| it.floor.is_some())
            && !found.has(Code::LOG_NO_FLOOR);
        let errors = self.errors.findings(standard, finished, &found.findings);
        // A death explains what is missing, and so do tables that are printed through one another.
        if are_separate || errors.iter().any(|finding| finding.severity == Severity::Failure) {
            let explained = [Code::LOG_CUT_SHORT, Code::LOG_NO_FLOOR];
            found.findings.retain(|finding| !explained.contains(&finding.code));
        }
        found.findings.extend(errors);
        self.errors.explain(&mut found.findings);
        found
    }
}

/// The cause and the fix of any program that failed, if its output has a message that is known.
pub fn advice_for(output: &str) -> Option<(&'static str, &'static str)> {
    let mut errors = errors::Sightings::default();
    output.lines().for_each(|line| errors.line(&text::plain(line)));
    errors.advice()
}

/// Judges a saved log. Without a `profile`, the one for the GPU that it names is used.
pub fn read_file(path: &Path, profile: Option<&Profile>, catalog: &Catalog) -> Result<Validation> {
    let floors = Floors::default();
    let standard = Standard::new(Subject::Log, profile, &floors);
    Ok(Reader::open(path)?.judge(&Standard { catalog: Some(catalog), ..standard }))
}
