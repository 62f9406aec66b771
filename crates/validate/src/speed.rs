//! Judges figures of one kind twice: against their floor, which catches a fleet that is all slow, and
//! against their median, which catches a straggler.

use fabprov_model::stat::{quantile, sorted};

use super::settings::Tolerance;
use super::{Code, Finding, Measurement, Subject, figure};

/// Of two figures that differ, either may be the odd one.
const SMALLEST_FLEET: usize = 3;

pub fn judge(alike: &[&Measurement], tolerance: Tolerance, code: Code) -> Vec<Finding> {
    let Some(first) = alike.first() else { return Vec::new() };
    let (label, unit) = (first.label(), first.metric.unit());
    let values = sorted(alike.iter().map(|measurement| measurement.stat.median));
    let median = (alike.len() >= SMALLEST_FLEET).then(|| quantile(&values, 0.5));
    let all_slow = median.is_some() && alike.iter().all(|measurement| measurement.misses_floor());

    let mut findings = Vec::new();
    if all_slow {
        let (low, high) = (figure(values[0]), figure(values[values.len() - 1]));
        let limit = first.limit().unwrap_or_default();
        let evidence = format!("{label}: all {} give {low} to {high} {unit}; {limit}", alike.len());
        findings.push(Finding::new(code, Subject::Fleet, evidence));
    }
    for measurement in alike {
        let (value, subject) = (measurement.stat.median, measurement.subject.clone());
        let behind = median.filter(|median| value < median * (1.0 - tolerance.0));
        let reason = match (behind, measurement.limit()) {
            (_, Some(limit)) if measurement.misses_floor() && !all_slow => limit,
            (Some(median), _) => format!("the fleet's median is {}", figure(median)),
            (None, None) if median.is_none() => {
                findings.push(Finding::new(Code::NO_FLOOR, subject, &label));
                continue;
            }
            _ => continue,
        };
        let evidence = format!("{label}: {} {unit}; {reason}", figure(value));
        findings.push(Finding::new(code, subject, evidence));
    }
    findings
}

#[cfg(test)]
mod tests {
    use fabprov_fleet::profiles::Floor;
    use fabprov_model::stat::Stat;

    use super::*;
    use crate::metric::Metric;

    fn judged(values: &[f64], floor: Option<f64>) -> Vec<String> {
        let measurements = values.iter().enumerate().map(|(gpu, &median)| {
            let (subject, stat) = (Subject::gpu("a", gpu), Stat { median, ..Stat::default() });
            let floor = floor.map(|value| Floor { value, source: "test".into() });
            Measurement { floor, ..Measurement::new(Metric::Gemm, subject, <_>::default(), stat) }
        });
        let measurements: Vec<_> = measurements.collect();
        let alike: Vec<_> = measurements.iter().collect();
        let findings = judge(&alike, Tolerance::default(), Code::GPU_GEMM_SLOW);
        findings
            .iter()
            .map(|finding| format!("{} {}", finding.code.id(), finding.subject))
            .collect()
    }

    #[test]
    fn a_floor_and_the_fleet_each_catch_what_the_other_misses() {
        assert!(judged(&[790.0, 760.0, 800.0], Some(600.0)).is_empty());
        assert_eq!(judged(&[599.0], Some(600.0)), ["gpu-gemm-slow a GPU 0"]);
        assert_eq!(judged(&[790.0, 650.0, 800.0], Some(600.0)), ["gpu-gemm-slow a GPU 1"]);
        assert_eq!(judged(&[790.0, 650.0, 800.0], None), ["gpu-gemm-slow a GPU 1"]);
    }

    #[test]
    fn a_slow_fleet_is_one_finding_that_hides_no_straggler() {
        let expected = ["gpu-gemm-slow all hosts", "gpu-gemm-slow a GPU 3"];
        assert_eq!(judged(&[500.0, 510.0, 505.0, 200.0], Some(600.0)), expected);
    }

    #[test]
    fn a_figure_with_nothing_to_compare_says_so() {
        assert_eq!(judged(&[10.0], None), ["no-floor a GPU 0"]);
    }
}
