//! One suite's part of the ledger: each check on each subject.
//!
//! A check starts as not run, and only a call on its [`Ticket`] ends that. So an early return, a lost
//! host or Ctrl-C leaves it not run, with no code to say so.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::code::{Code, Severity};
use super::curve::Curve;
use super::finding::Finding;
use super::map::Map;
use super::measurement::Measurement;
use super::subject::Subject;
use super::validation::{Log, Sensors};

/// Why a check came to no judgement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Gap {
    NotRun(String),
    /// The machine has no such part, or its kind never shows that reading.
    NotApplicable(String),
}

/// `Ok` says that the check had all its readings, and judged them.
pub type Judged = Result<(), Gap>;

impl Gap {
    pub fn not_run<T>(reason: impl Display) -> Result<T, Self> {
        Err(Self::NotRun(reason.to_string()))
    }

    pub fn not_applicable<T>(reason: impl Display) -> Result<T, Self> {
        Err(Self::NotApplicable(reason.to_string()))
    }
}

/// What a check came to on one subject.
#[derive(Clone, Debug)]
pub struct Assessment {
    pub findings: Vec<Finding>,
    pub judged: Judged,
}

impl Assessment {
    pub fn of(check: impl FnOnce(&mut Vec<Finding>) -> Judged) -> Self {
        let mut findings = Vec::new();
        let judged = check(&mut findings);
        Self { findings, judged }
    }
}

/// Of several outcomes for one subject, the last in this list stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    #[default]
    NeverReached,
    NotApplicable(String),
    Judged,
    /// Its findings say why.
    Blocked,
    NotRun(String),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub progress: Progress,
    pub findings: Vec<Finding>,
    /// Figures that have no floor, each with the finding that says so.
    pub unjudged: Vec<(Measurement, Finding)>,
}

#[derive(Clone, Debug, Default)]
pub struct Sheet {
    pub(super) checks: Vec<(String, BTreeMap<Subject, Entry>)>,
    pub(super) warnings: Vec<Finding>,
    pub measurements: Vec<Measurement>,
    pub sensors: Vec<Sensors>,
    pub logs: Vec<Log>,
    pub curves: Vec<Curve>,
    pub fabric: Option<Map>,
}

#[must_use = "a check stays not run until its ticket is used"]
pub struct Ticket<'a>(&'a mut Entry);

impl Sheet {
    /// Lists a check as not run.
    pub fn expect(&mut self, check: &str, subject: &Subject) {
        let _ = self.check(check, subject);
    }

    pub fn lists(&self, check: &str, subject: &Subject) -> bool {
        self.checks.iter().any(|(name, entries)| name == check && entries.contains_key(subject))
    }

    pub fn check(&mut self, check: &str, subject: &Subject) -> Ticket<'_> {
        let index = self.checks.iter().position(|(name, _)| name == check).unwrap_or_else(|| {
            self.checks.push((check.to_owned(), BTreeMap::new()));
            self.checks.len() - 1
        });
        Ticket(self.checks[index].1.entry(subject.clone()).or_default())
    }

    /// For a finding that belongs to no listed check. Unless it is a warning, it becomes one.
    pub fn add(&mut self, finding: Finding) {
        if finding.severity == Severity::Warning {
            self.warnings.push(finding);
        } else {
            self.check(finding.code.id(), &finding.subject.clone()).blocked([finding]);
        }
    }

    /// A check that both have keeps the worse of its outcomes.
    pub(super) fn absorb(&mut self, mut other: Self) {
        for (check, entries) in other.checks {
            for (subject, mut entry) in entries {
                let is_new = !self.lists(&check, &subject);
                let Ticket(own) = self.check(&check, &subject);
                if !is_new && [&own.progress, &entry.progress].contains(&&Progress::NeverReached) {
                    entry.progress = Progress::NotRun("it was never reached".into());
                }
                own.unjudged.append(&mut entry.unjudged);
                Ticket(own).end(entry.progress, entry.findings);
            }
        }
        self.warnings.append(&mut other.warnings);
        self.measurements.append(&mut other.measurements);
        self.sensors.append(&mut other.sensors);
        self.logs.append(&mut other.logs);
        self.curves.append(&mut other.curves);
        match (&mut self.fabric, other.fabric) {
            (Some(own), Some(later)) => own.absorb(later),
            (own, later) => *own = own.take().or(later),
        }
    }

    /// The checks that were never reached, on the subjects that `is_meant` picks.
    pub fn unreached(
        &mut self,
        is_meant: impl Fn(&Subject) -> bool,
    ) -> impl Iterator<Item = Ticket<'_>> {
        let entries = self.checks.iter_mut().flat_map(|(_, entries)| entries);
        let open = entries.filter(move |(subject, entry)| {
            entry.progress == Progress::NeverReached && is_meant(subject)
        });
        open.map(|(_, entry)| Ticket(entry))
    }
}

impl Ticket<'_> {
    /// Every reading was there, and was held to a floor or an exact value. It passes unless one of
    /// the findings is more than a warning.
    pub fn judged(self, findings: impl IntoIterator<Item = Finding>) {
        self.end(Progress::Judged, findings);
    }

    /// Like [`Self::judged`]. If the figure had no floor, an accepted baseline may stand in for one.
    pub fn judged_figure(self, measurement: &Measurement, findings: Vec<Finding>) {
        let (mut unjudged, rest): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| finding.code == Code::NO_FLOOR);
        if measurement.floor.is_none() {
            let usual =
                || Finding::new(Code::NO_FLOOR, measurement.subject.clone(), measurement.label());
            self.0.unjudged.push((measurement.clone(), unjudged.pop().unwrap_or_else(usual)));
        }
        self.judged(rest);
    }

    /// The findings kept it from a judgement, so no waiver of a failure among them makes it a pass.
    pub fn blocked(self, findings: impl IntoIterator<Item = Finding>) {
        self.end(Progress::Blocked, findings);
    }

    pub fn not_run(self, reason: impl Display) {
        self.end(Progress::NotRun(reason.to_string()), []);
    }

    /// Gives the reason for a check that nothing has ended.
    pub fn or_not_run(self, reason: impl Display) {
        if self.0.progress == Progress::NeverReached {
            self.not_run(reason);
        }
    }

    pub fn not_applicable(self, reason: impl Display) {
        self.end(Progress::NotApplicable(reason.to_string()), []);
    }

    pub fn close(self, Assessment { findings, judged }: Assessment) {
        let progress = match judged {
            Ok(()) => Progress::Judged,
            Err(Gap::NotRun(reason)) => Progress::NotRun(reason),
            Err(Gap::NotApplicable(reason)) => Progress::NotApplicable(reason),
        };
        self.end(progress, findings);
    }

    fn end(self, progress: Progress, findings: impl IntoIterator<Item = Finding>) {
        self.0.progress = progress.max(std::mem::take(&mut self.0.progress));
        self.0.findings.extend(findings);
    }
}
