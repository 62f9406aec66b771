//! Judges figures of one kind twice: against their floor, which catches a fleet that is all slow, and
//! against their median, which catches a straggler. Only a floor can pass a figure.

use fabprov_model::stat::{quantile, sorted};

use crate::results::{Code, Finding, Measurement, Subject, figure};
use crate::values::Tolerance;

/// Of two figures that differ, either may be the odd one.
const SMALLEST_FLEET: usize = 3;
/// A figure within its own spread of its floor is taken this many times, and the middle one counts.
pub const TRIES_NEAR_A_FLOOR: usize = 3;

/// The findings of each figure.
pub fn judge(alike: &[&Measurement], tolerance: Tolerance, code: Code) -> Vec<Vec<Finding>> {
    let Some(first) = alike.first() else { return Vec::new() };
    let (label, unit) = (first.label(), first.metric.unit());
    let values = sorted(alike.iter().map(|measurement| measurement.stat.median));
    let median = (alike.len() >= SMALLEST_FLEET).then(|| quantile(&values, 0.5));
    let all_slow = median.is_some() && alike.iter().all(|measurement| measurement.misses_floor());
    let of_fleet = all_slow.then(|| {
        let (low, high) = (figure(values[0]), figure(values[values.len() - 1]));
        let limit = first.limit().unwrap_or_default();
        let evidence = format!("{label}: all {} give {low} to {high} {unit}; {limit}", alike.len());
        Finding::new(code, Subject::Fleet, evidence)
    });
    let of_one = |measurement: &Measurement| {
        let value = measurement.stat.median;
        let behind = median.filter(|median| value < median * (1.0 - tolerance.0));
        let reason = match (behind, measurement.limit()) {
            (_, Some(limit)) if measurement.misses_floor() && !all_slow => {
                limit + &measurement.closeness()
            }
            (Some(median), _) => format!("the fleet's median is {}", figure(median)),
            (None, _) => return None,
        };
        let evidence = format!("{label}: {} {unit}; {reason}", figure(value));
        Some(Finding::new(code, measurement.subject.clone(), evidence))
    };
    alike.iter().map(|it| of_fleet.clone().into_iter().chain(of_one(it)).collect()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fabprov_fleet::profiles::Floor;
    use fabprov_model::metric::Metric;
    use fabprov_model::stat::Stat;

    use super::*;

    fn blamed(values: &[f64], floor: Option<f64>) -> Vec<String> {
        let measurements = values.iter().enumerate().map(|(gpu, &median)| {
            let (subject, stat) = (Subject::gpu("a", gpu), Stat { median, ..Stat::default() });
            let floor = floor.map(|value| Floor { value, source: "test".into() });
            Measurement { floor, ..Measurement::new(Metric::Gemm, subject, <_>::default(), stat) }
        });
        let measurements: Vec<_> = measurements.collect();
        let alike: Vec<_> = measurements.iter().collect();
        let findings = judge(&alike, Tolerance::default(), Code::GPU_GEMM_SLOW).concat();
        let subjects: BTreeSet<_> = findings.into_iter().map(|finding| finding.subject).collect();
        subjects.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_floor_and_the_fleet_each_catch_what_the_other_misses() {
        assert!(blamed(&[790.0, 760.0, 800.0], Some(600.0)).is_empty());
        assert_eq!(blamed(&[599.0], Some(600.0)), ["a GPU 0"]);
        assert_eq!(blamed(&[790.0, 650.0, 800.0], Some(600.0)), ["a GPU 1"]);
        assert_eq!(blamed(&[790.0, 650.0, 800.0], None), ["a GPU 1"]);
    }

    #[test]
    fn a_slow_fleet_is_one_finding_that_hides_no_straggler() {
        assert_eq!(blamed(&[500.0, 510.0, 505.0, 200.0], Some(600.0)), ["all hosts", "a GPU 3"]);
    }
}
