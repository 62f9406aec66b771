//! Figures and states of two runs, or of two hosts, side by side.

use std::collections::BTreeMap;
use std::fmt;

use fabprov_model::error::{Error, Result};
use fabprov_model::stat::Stat;
use fabprov_validate::fabric::Moved;
use fabprov_validate::metric::Metric;
use fabprov_validate::{Conditions, Measurement, Subject, Validation, scaled};
use serde::{Deserialize, Serialize};

use super::{Difference, Run};

/// Routes and CPU wake-ups move a latency far more than they move a bandwidth.
const LATENCY_FACTOR: f64 = 5.0;
/// Figures that scatter more than this are a symptom, and excuse no larger fall.
const MOST_SPREAD: f64 = 0.1;

/// Figures with one key are comparable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub subject: Subject,
    pub metric: Metric,
    pub settings: Conditions,
}

/// The figures that stand for a validation: of a sweep of sizes the largest, and of a port its best
/// bandwidth with any peer, as its peers differ from run to run. A latency depends on the route.
pub fn figures(validation: &Validation) -> BTreeMap<Key, &Measurement> {
    let mut chosen = BTreeMap::<Key, &Measurement>::new();
    // A tail is too noisy to judge, an average depends on the sizes swept, and one rank moves nothing.
    let counts = |it: &&Measurement| {
        ![Metric::RdmaLatencyP99, Metric::AverageBusbw].contains(&it.metric) && it.stat.median > 0.0
    };
    // Beside GPU memory, host memory's speed depends on how many rails ran in that round.
    let is_steady = |it: &&Measurement| it.metric != Metric::RdmaWriteHost || it.floor.is_some();
    for measurement in validation.measurements.iter().filter(counts).filter(is_steady) {
        let subject = match &measurement.subject {
            Subject::Pair { from, .. }
                if matches!(**from, Subject::Port { .. })
                    && !measurement.metric.lower_is_better() =>
            {
                Subject::clone(from)
            }
            other => other.clone(),
        };
        let key = Key {
            subject,
            metric: measurement.metric,
            settings: Conditions { bytes: None, ..measurement.settings.clone() },
        };
        let sign = if measurement.metric.lower_is_better() { -1.0 } else { 1.0 };
        let rank = |it: &Measurement| (it.settings.bytes, sign * it.stat.median);
        let best = chosen.entry(key).or_insert(measurement);
        if rank(measurement) > rank(best) {
            *best = measurement;
        }
    }
    chosen.into_iter().map(|(key, it)| (Key { settings: it.settings.clone(), ..key }, it)).collect()
}

/// The figure to hold against an earlier one. A sweep that has become slow ends at a smaller size.
pub fn counterpart<'a>(
    figures: &BTreeMap<Key, &'a Measurement>,
    key: &Key,
) -> Option<&'a Measurement> {
    let sizeless = |settings: &Conditions| Conditions { bytes: None, ..settings.clone() };
    let first = Key { settings: Conditions::default(), ..key.clone() };
    let mut up_to_it = figures.range(first..=key.clone()).rev();
    let found = up_to_it.find(|(other, it)| {
        *other == key || it.ends_sweep() && sizeless(&other.settings) == sizeless(&key.settings)
    });
    found.map(|(_, measurement)| *measurement)
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FigureChange {
    #[serde(flatten)]
    pub key: Key,
    pub label: String,
    pub before: f64,
    pub after: f64,
    /// As a fraction of `before`.
    pub change: f64,
    /// Worse by more than the tolerance and both spreads.
    pub regressed: bool,
    pub improved: bool,
}

impl FigureChange {
    pub fn new(key: &Key, before: Stat, after: &Measurement, tolerance: f64) -> Self {
        let change = after.stat.median / before.median - 1.0;
        let (gain, tolerance) = match key.metric.lower_is_better() {
            true => {
                (before.median / after.stat.median - 1.0, (tolerance * LATENCY_FACTOR).min(0.9))
            }
            false => (change, tolerance),
        };
        // A spread is a whole interquartile range, and a median moves by less than half of it.
        let allowed = tolerance + MOST_SPREAD.min((before.spread + after.stat.spread) / 2.0);
        Self {
            key: key.clone(),
            label: after.label(),
            before: before.median,
            after: after.stat.median,
            change,
            regressed: gain < -allowed,
            improved: gain > allowed,
        }
    }
}

impl fmt::Display for FigureChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { label, before, after, .. } = self;
        let (scale, unit) = scaled(before.max(*after), self.key.metric.unit());
        let (before, after) = (before * scale, after * scale);
        let magnitude = before.min(after).log10().floor();
        let decimals =
            if magnitude.is_finite() { (2.0 - magnitude).clamp(0.0, 9.0) as usize } else { 0 };
        let percent = self.change * 100.0;
        write!(f, "{label} {before:.decimals$} → {after:.decimals$} {unit} ({percent:+.0}%)")
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub figures: Vec<FigureChange>,
    /// Figures that only one side has.
    pub unmatched: usize,
    /// By host.
    pub state: BTreeMap<String, Vec<Difference>>,
    pub cables: Vec<Moved>,
}

impl Comparison {
    /// `rename` gives the subject on the later side that stands for one on the earlier.
    fn of_figures(
        before: &Validation,
        after: &Validation,
        tolerance: f64,
        rename: impl Fn(&Subject) -> Option<Subject>,
    ) -> Self {
        let (before, after) = (figures(before), figures(after));
        let changes = before.iter().filter_map(|(key, old)| {
            let key = Key { subject: rename(&key.subject)?, ..key.clone() };
            Some(FigureChange::new(&key, old.stat, counterpart(&after, &key)?, tolerance))
        });
        let figures: Vec<_> = changes.collect();
        Self {
            unmatched: before.len() + after.len() - 2 * figures.len(),
            figures,
            ..Self::default()
        }
    }

    pub fn of_validations(before: &Validation, after: &Validation, tolerance: f64) -> Self {
        Self::of_figures(before, after, tolerance, |subject| Some(subject.clone()))
    }

    pub fn of_runs(before: &Run, after: &Run, tolerance: f64) -> Self {
        let none = Validation::default();
        let [old, new] = [before, after].map(|run| run.validation.as_ref().unwrap_or(&none));
        let state = after.hosts.iter().filter_map(|host| {
            Some((host.name.clone(), before.differences_to(&host.name, after, &host.name)?))
        });
        let cables =
            old.fabric.as_ref().zip(new.fabric.as_ref()).map(|(old, new)| old.moves_to(new));
        Self {
            state: state.collect(),
            cables: cables.unwrap_or_default(),
            ..Self::of_validations(old, new, tolerance)
        }
    }

    pub fn of_hosts(run: &Run, first: &str, second: &str, tolerance: f64) -> Result<Self> {
        let state = run.differences_to(first, run, second).ok_or_else(|| {
            let missing = if run.host(first).is_some_and(|host| host.after.is_some()) {
                second
            } else {
                first
            };
            Error::new(format!("run {} has no state of {missing}", run.id)).hint(
                fabprov_fleet::config::suggest(
                    missing,
                    run.hosts.iter().map(|host| host.name.as_str()),
                ),
            )
        })?;
        let none = Validation::default();
        let validation = run.validation.as_ref().unwrap_or(&none);
        let figures = Self::of_figures(validation, validation, tolerance, |subject| {
            moved(subject, first, second)
        });
        Ok(Self { state: [(second.to_owned(), state)].into(), unmatched: 0, ..figures })
    }
}

/// The same part of another host.
fn moved(subject: &Subject, from: &str, to: &str) -> Option<Subject> {
    Some(match subject {
        Subject::Host { host } if host == from => Subject::host(to),
        Subject::Gpu { host, gpu } if host == from => Subject::gpu(to, *gpu),
        Subject::Port { host, port } if host == from => Subject::port(to, port),
        Subject::Pair { from: a, to: b } => Subject::pair(moved(a, from, to)?, moved(b, from, to)?),
        _ => return None,
    })
}
