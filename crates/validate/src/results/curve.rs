//! How one quantity moved during a soak, over all the parts that have it.

use fabprov_model::stat::{quantile, sorted};
use serde::{Deserialize, Serialize};

use super::subject::Subject;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    pub label: String,
    pub unit: String,
    pub points: Vec<Point>,
    /// The part that strayed furthest from the median, with its own points.
    pub outlier: Option<(Subject, Vec<(f64, f64)>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub seconds: f64,
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Curve {
    /// Each part's points are its seconds and its values. Parts are sampled at about the same times.
    pub fn of(
        label: &str,
        unit: &str,
        parts: impl Iterator<Item = (Subject, Vec<(f64, f64)>)>,
    ) -> Option<Self> {
        let parts: Vec<_> = parts.filter(|(_, points)| !points.is_empty()).collect();
        let mut all: Vec<_> = parts.iter().flat_map(|(_, points)| points).collect();
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let steps = parts.iter().map(|(_, points)| points.len()).max()?;
        let points = all.chunks(all.len().div_ceil(steps)).map(|step| {
            let values = sorted(step.iter().map(|(_, value)| *value));
            let [low, median, high] = [0.0, 0.5, 1.0].map(|share| quantile(&values, share));
            Point { seconds: step[step.len() / 2].0, low, median, high }
        });
        let usual = quantile(&sorted(all.iter().map(|(_, value)| *value)), 0.5);
        let stray = |points: &[(f64, f64)]| {
            points.iter().map(|(_, value)| (value - usual).abs()).fold(0.0, f64::max)
        };
        let outlier = parts
            .iter()
            .filter(|(_, it)| parts.len() > 1 && stray(it) > 0.0)
            .max_by(|a, b| stray(&a.1).total_cmp(&stray(&b.1)));
        Some(Self {
            label: label.into(),
            unit: unit.into(),
            points: points.collect(),
            outlier: outlier.cloned(),
        })
    }
}
