//! Bandwidth against message size, for the metrics that were swept, and a soak's course over time.

use std::collections::BTreeMap;

use fabprov_validate::metric::Metric;
use fabprov_validate::{Conditions, Subject, Validation, figure, size};
use serde::Serialize;

use super::figures::{Figures, median};

/// Of the plot, in the units of the chart's view box.
const WIDTH: f64 = 420.0;
const HEIGHT: f64 = 200.0;
const SIZES_LABELLED: usize = 5;

#[derive(Serialize)]
pub struct Chart {
    title: String,
    unit: String,
    subjects: String,
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
    /// These three are the `points` of SVG shapes.
    median: String,
    range: String,
    worst: Option<(String, String)>,
    floor: Option<(f64, String)>,
    baseline: Option<(f64, String)>,
}

/// By size.
type Curve = BTreeMap<usize, f64>;

pub fn charts(validation: &Validation, figures: &Figures) -> Vec<Chart> {
    let mut sweeps = BTreeMap::<_, (String, BTreeMap<&Subject, Curve>)>::new();
    for measurement in &validation.measurements {
        let Some(bytes @ 1..) = measurement.settings.bytes else { continue };
        let conditions = Conditions { bytes: None, ..measurement.settings.clone() };
        let (_, curves) = sweeps
            .entry((measurement.metric, conditions))
            .or_insert_with(|| (measurement.label(), BTreeMap::new()));
        curves.entry(&measurement.subject).or_default().insert(bytes, measurement.stat.median);
    }
    sweeps.retain(|_, (_, curves)| curves.values().any(|curve| curve.len() > 1));
    sweeps
        .into_iter()
        .filter_map(|(kind, (title, curves))| chart(kind, title, &curves, figures))
        .collect()
}

fn chart(
    (metric, conditions): (Metric, Conditions),
    title: String,
    curves: &BTreeMap<&Subject, Curve>,
    figures: &Figures,
) -> Option<Chart> {
    let mut by_size = BTreeMap::<usize, Vec<f64>>::new();
    for (bytes, value) in curves.values().flatten() {
        by_size.entry(*bytes).or_default().push(*value);
    }
    let largest = Conditions { bytes: by_size.keys().last().copied(), ..conditions };
    let kind = figures.kinds.get(&(metric, largest));
    let at_largest = kind.and_then(|kind| kind.worst());
    let floor = at_largest.and_then(|(_, worst)| Some(worst.floor.as_ref()?.value));
    let baseline = kind.and_then(|kind| kind.baseline);
    let peak = by_size.values().flatten().copied().chain(floor).chain(baseline);
    let axes = Axes::new(&Vec::from_iter(by_size.keys().copied()), peak.fold(0.0, f64::max))?;

    let across = |pick: fn(&[f64]) -> Option<f64>| {
        by_size.iter().filter_map(move |(bytes, values)| Some((*bytes, pick(values)?)))
    };
    let low = across(|values| values.iter().copied().reduce(f64::min));
    let high = across(|values| values.iter().copied().reduce(f64::max));
    // A sweep that is very slow stops early, so the last figure is compared, at whatever size.
    let last = |curve: &Curve| curve.values().last().copied().unwrap_or(0.0);
    let worst = curves.iter().min_by(|(_, a), (_, b)| last(a).total_cmp(&last(b)))?;
    let level = |value: f64| (axes.y(value), figure(value));
    Some(Chart {
        title,
        unit: metric.unit().into(),
        subjects: match curves.len() {
            1 => worst.0.to_string(),
            count => format!("median of {count}, and their range"),
        },
        median: axes.points(across(|values| median(values.iter().copied()))),
        range: axes.points(high.chain(low.rev())),
        worst: (curves.len() > 1).then(|| {
            (
                axes.points(worst.1.iter().map(|(bytes, value)| (*bytes, *value))),
                format!("slowest: {}", worst.0),
            )
        }),
        floor: floor.map(level),
        baseline: baseline.map(level),
        y_ticks: axes.y_ticks(),
        x_ticks: axes.x_ticks,
    })
}

pub fn over_time(curve: &fabprov_validate::Curve) -> Option<Chart> {
    let (points, end) = (&curve.points, curve.points.last()?.seconds.max(1.0));
    let axes = Axes::new(&[1, 2], points.iter().map(|point| point.high).fold(0.0, f64::max))?;
    let x = |seconds: f64| (WIDTH * seconds / end).round().min(WIDTH);
    let at = |seconds: f64, value: f64| format!("{},{} ", x(seconds), axes.y(value));
    let lows = points.iter().rev().map(|it| at(it.seconds, it.low));
    let (per_unit, unit) = if end > 600.0 { (60.0, "min") } else { (1.0, "s") };
    let tick = |quarter: u8| f64::from(quarter) * end / 4.0;
    Some(Chart {
        title: curve.label.clone(),
        unit: curve.unit.clone(),
        subjects: "median, and range".into(),
        x_ticks: (0..=4)
            .map(tick)
            .map(|it| (x(it), format!("{:.0} {unit}", it / per_unit)))
            .collect(),
        y_ticks: axes.y_ticks(),
        median: points.iter().map(|it| at(it.seconds, it.median)).collect(),
        range: points.iter().map(|it| at(it.seconds, it.high)).chain(lows).collect(),
        worst: curve.outlier.as_ref().map(|(subject, points)| {
            (
                points.iter().map(|(seconds, value)| at(*seconds, *value)).collect(),
                format!("furthest out: {subject}"),
            )
        }),
        floor: None,
        baseline: None,
    })
}

/// Sizes on a logarithmic scale, and figures from zero.
struct Axes {
    smallest: f64,
    octaves: f64,
    step: f64,
    steps: u32,
    x_ticks: Vec<(f64, String)>,
}

impl Axes {
    fn new(sizes: &[usize], peak: f64) -> Option<Self> {
        let (smallest, largest) = (*sizes.first()? as f64, *sizes.last()? as f64);
        let peak = if peak.is_normal() { peak } else { 1.0 };
        let decade = 10f64.powf((peak / 5.0).log10().floor());
        let step =
            [1.0, 2.0, 5.0, 10.0].map(|n| n * decade).into_iter().find(|it| it * 5.0 >= peak)?;
        let octaves = (largest / smallest).log2();
        let steps = (peak / step).ceil() as u32;
        let mut axes = Self { smallest, octaves, step, steps, x_ticks: Vec::new() };
        // From the largest down, as that is the size that is judged.
        for &bytes in sizes.iter().rev() {
            let x = axes.x(bytes);
            if axes
                .x_ticks
                .last()
                .is_none_or(|(last, _)| last - x >= WIDTH / (SIZES_LABELLED + 1) as f64)
            {
                axes.x_ticks.push((x, size(bytes)));
            }
        }
        Some(axes)
    }

    fn x(&self, bytes: usize) -> f64 {
        (WIDTH * (bytes as f64 / self.smallest).log2() / self.octaves).round()
    }

    fn y(&self, value: f64) -> f64 {
        (10.0 * HEIGHT * (1.0 - value / (self.step * f64::from(self.steps)))).round() / 10.0
    }

    fn y_ticks(&self) -> Vec<(f64, String)> {
        let values = (0..=self.steps).map(|step| f64::from(step) * self.step);
        values.map(|value| (self.y(value), figure(value))).collect()
    }

    fn points(&self, points: impl Iterator<Item = (usize, f64)>) -> String {
        points.map(|(bytes, value)| format!("{},{} ", self.x(bytes), self.y(value))).collect()
    }
}
