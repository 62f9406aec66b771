//! The figures that stand for a run, by kind: their range over the fleet, floor and baseline.

use std::collections::BTreeMap;

use fabprov_model::stat::{quantile, sorted};
use fabprov_validate::metric::Metric;
use fabprov_validate::{Conditions, Measurement, Subject, Validation, figure, size};
use serde::Serialize;

use crate::runs;
use crate::runs::Baseline;

pub struct Figures<'a> {
    pub kinds: BTreeMap<(Metric, Conditions), Kind<'a>>,
}

/// Figures that can be compared with each other.
#[derive(Default)]
pub struct Kind<'a> {
    /// A port stands for the path from it.
    pub members: Vec<(Subject, &'a Measurement)>,
    pub median: f64,
    /// The median of the members' baselines.
    pub baseline: Option<f64>,
}

#[derive(Serialize)]
pub struct Row {
    label: String,
    unit: &'static str,
    count: usize,
    median: String,
    worst: String,
    worst_of: String,
    misses_floor: bool,
    floor: Option<String>,
    floor_source: Option<String>,
    baseline: Option<String>,
    bar: Bar,
}

/// In percent of the bar's width, which begins at zero.
#[derive(Serialize)]
struct Bar {
    low: f64,
    width: f64,
    median: f64,
    worst: f64,
    floor: Option<f64>,
    baseline: Option<f64>,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let values = sorted(values);
    (!values.is_empty()).then(|| quantile(&values, 0.5))
}

impl<'a> Figures<'a> {
    pub fn new(validation: &'a Validation, baseline: &Baseline) -> Self {
        let (baseline, mut kinds) = (baseline.figures(), BTreeMap::<_, (Kind, Vec<f64>)>::new());
        for (key, measurement) in runs::figures(validation) {
            let (kind, earlier) = kinds.entry((key.metric, key.settings.clone())).or_default();
            earlier.extend(baseline.get(&key).map(|stat| stat.median));
            kind.members.push((key.subject, measurement));
        }
        let summarise = |(kind, earlier): (Kind<'a>, Vec<f64>)| Kind {
            median: median(kind.values()).unwrap_or(0.0),
            baseline: median(earlier),
            ..kind
        };
        Self { kinds: kinds.into_iter().map(|(key, kind)| (key, summarise(kind))).collect() }
    }

    pub fn rows(&self) -> Vec<Row> {
        self.kinds.values().filter_map(Kind::row).collect()
    }
}

impl Kind<'_> {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.members.iter().map(|(_, measurement)| measurement.stat.median)
    }

    /// The furthest under its floor, else the slowest. In a mixed fleet floors differ.
    pub fn worst(&self) -> Option<&(Subject, &Measurement)> {
        let rank = |measurement: &Measurement| {
            let value = measurement.stat.median;
            let speed = if measurement.metric.lower_is_better() { value.recip() } else { value };
            measurement.score().map_or((1, speed), |score| (0, score))
        };
        self.members.iter().min_by(|(_, a), (_, b)| {
            let (a, b) = (rank(a), rank(b));
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
        })
    }

    fn row(&self) -> Option<Row> {
        let (subject, worst) = self.worst()?;
        let floor = worst.floor.as_ref();
        let (low, high) = (self.values().reduce(f64::min)?, self.values().reduce(f64::max)?);
        let limits = [floor.map(|floor| floor.value), self.baseline];
        let end = 1.05 * limits.into_iter().flatten().fold(high, f64::max).max(f64::MIN_POSITIVE);
        let place = |value: f64| (1000.0 * value / end).round() / 10.0;
        let bytes = worst.settings.bytes.map(|bytes| format!(", {}", size(bytes)));
        let bound = if worst.metric.lower_is_better() { "≤ " } else { "" };
        Some(Row {
            label: worst.label() + &bytes.unwrap_or_default(),
            unit: worst.metric.unit(),
            count: self.members.len(),
            median: figure(self.median),
            worst: figure(worst.stat.median),
            worst_of: subject.to_string(),
            misses_floor: worst.misses_floor(),
            floor: floor.map(|floor| format!("{bound}{}", figure(floor.value))),
            floor_source: floor.map(|floor| floor.source.clone()),
            baseline: self.baseline.map(figure),
            bar: Bar {
                low: place(low),
                width: place(high - low),
                median: place(self.median),
                worst: place(worst.stat.median),
                floor: limits[0].map(place),
                baseline: limits[1].map(place),
            },
        })
    }
}
