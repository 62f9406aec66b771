//! The summary of repeated timings.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    pub median: f64,
    /// The interquartile range, as a fraction of the median.
    pub spread: f64,
    pub samples: usize,
}

impl Stat {
    /// Refuses what no working timer gives, as infinity would pass every floor.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Result<Self> {
        let samples = sorted(samples);
        if samples.is_empty() || samples.iter().any(|sample| !sample.is_normal() || *sample < 0.0) {
            return Err(Error::new("the timer gave no usable samples"));
        }
        let median = quantile(&samples, 0.5);
        let spread = (quantile(&samples, 0.75) - quantile(&samples, 0.25)) / median;
        Ok(Self { median, spread, samples: samples.len() })
    }

    /// Whether noise alone could put the figure on the other side of `limit`.
    pub fn is_near(&self, limit: f64) -> bool {
        (self.median - limit).abs() <= self.spread * self.median
    }

    /// The middle one of several measurements, the lower of two, with the samples of all.
    pub fn middle(repeats: &[Self]) -> Option<Self> {
        let mut ordered = repeats.to_vec();
        ordered.sort_by(|a, b| a.median.total_cmp(&b.median));
        let samples = repeats.iter().map(|repeat| repeat.samples).sum();
        Some(Self { samples, ..*ordered.get(repeats.len().checked_sub(1)? / 2)? })
    }
}

/// The commonest value. Of several, the greatest.
pub fn mode<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = std::collections::BTreeMap::<T, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value)
}

pub fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}

/// Interpolates between neighbours. Of no values it is 0.
pub fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return 0.0 };
    let position = last as f64 * fraction;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let stat = Stat::of([101.0, 1.0, 100.0, 99.0, 102.0]).unwrap();
        assert_eq!(stat, Stat { median: 100.0, spread: 0.02, samples: 5 });
    }

    #[test]
    fn a_broken_timer_is_an_error() {
        for samples in [vec![], vec![1.0, f64::INFINITY], vec![f64::NAN], vec![0.0], vec![-1.0]] {
            assert!(Stat::of(samples).is_err());
        }
    }
}
