//! Judges each GPU's own figures, its sensors, and the stages that gave no figure.

use std::collections::BTreeMap;

use fabprov_fleet::profiles::Floor;
use fabprov_model::bench::FailureKind;
use fabprov_model::bench::gpu::Timing;
use fabprov_model::metric::Metric;

use super::benchmarks;
use super::readings::{GpuReadings, HostReadings};
use super::settings::Settings;
use crate::results::{
    Code, Conditions, Detail, Finding, Measurement, Sensors, Sheet, Subject, figure,
};
use crate::speed;
use crate::symptoms::sensors::sensor_faults;
use crate::topology::Node;

pub const SENSORS: &str = "sensors";
pub const ECC: &str = "ecc";
pub const BURN: &str = "burn";

pub fn speeds(hosts: &[(&Node, &HostReadings)], settings: &Settings, sheet: &mut Sheet) {
    // Only GPUs of one model are compared.
    let mut kinds = BTreeMap::<_, Vec<(Measurement, &Timing)>>::new();
    for (node, read) in hosts {
        for (number, (gpu, read)) in node.facts.gpus.iter().zip(&read.gpus).enumerate() {
            let Some(rates) = &read.rates else { continue };
            let cold = read.timings.iter().map(|timing| (timing, false));
            for (timing, sustained) in
                cold.chain(read.sustained.iter().map(|timing| (timing, true)))
            {
                let floor =
                    settings.floor(timing.metric, node, rates).or_else(|| fp8_floor(timing, read));
                let measurement =
                    Measurement { floor, ..measurement(node.gpu(number), timing, sustained) };
                sheet.measurements.push(measurement.clone());
                let kind = (gpu.device_id, timing.metric, measurement.settings.clone());
                kinds.entry(kind).or_default().push((measurement, timing));
            }
            if read.is_burnt_in && !read.sustained.is_empty() {
                sheet.check(BURN, &node.gpu(number)).judged([]);
            }
        }
    }
    for ((_, metric, conditions), alike) in kinds {
        let code =
            benchmarks::figure_of(metric).map_or(Code::GPU_GEMM_SLOW, |figure| figure.if_slow);
        let check = metric.key() + if conditions.sustained { ", sustained" } else { "" };
        let measurements: Vec<_> = alike.iter().map(|(measurement, _)| measurement).collect();
        let slow = speed::judge(&measurements, settings.tolerance, code);
        for ((measurement, timing), mut findings) in alike.iter().zip(slow) {
            if findings.is_empty() {
                findings.extend(slow_at_times(measurement, timing, settings, code));
            }
            findings.extend(Finding::of_faults(
                &measurement.subject,
                &measurement.label(),
                timing.faults,
            ));
            sheet.check(&check, &measurement.subject).judged_figure(measurement, findings);
        }
    }
}

/// FP8 is nominally twice as fast. The fleet's median catches a GPU that is only somewhat slow.
fn fp8_floor(timing: &Timing, read: &GpuReadings) -> Option<Floor> {
    let bf16 = read
        .sustained
        .iter()
        .find(|it| it.metric == Metric::Gemm && timing.metric == Metric::GemmFp8)?;
    Some(Floor { value: bf16.stat.median, source: "its own bf16 speed".into() })
}

pub fn measurement(subject: Subject, timing: &Timing, sustained: bool) -> Measurement {
    let bytes = (timing.metric != Metric::PatternTest).then_some(timing.bytes);
    let settings = Conditions { bytes, sustained, ..Conditions::default() };
    let detail = Some(Detail::Gpu { bytes_tested: timing.bytes, wrong: timing.faults.count });
    Measurement { detail, ..Measurement::new(timing.metric, subject, settings, timing.stat) }
}

/// The best round met the floor, and most rounds were well under it.
fn slow_at_times(
    best: &Measurement,
    timing: &Timing,
    settings: &Settings,
    code: Code,
) -> Option<Finding> {
    let least = best.floor.as_ref()?.value * (1.0 - settings.tolerance.0);
    let typical = timing.typical.filter(|typical| *typical < least)?;
    let (label, unit, limit) = (best.label(), best.metric.unit(), best.limit()?);
    let [typical, fastest] = [typical, best.stat.median].map(figure);
    let evidence =
        format!("{label}: {fastest} {unit} at best, but {typical} or less in most rounds; {limit}");
    Some(Finding::new(code, best.subject.clone(), evidence))
}

pub fn conditions(node: &Node, read: &HostReadings, sheet: &mut Sheet) {
    for (number, gpu) in read.gpus.iter().enumerate() {
        let subject = node.gpu(number);
        for telemetry in gpu.telemetry.iter().chain(&gpu.hot_telemetry) {
            let faults = sensor_faults(telemetry, node.profile).into_iter();
            let findings = faults.map(|(code, why)| Finding::new(code, subject.clone(), why));
            sheet.check(SENSORS, &subject).judged(findings);
            // A count that rose is among the sensors' findings.
            let ecc = sheet.check(ECC, &subject);
            match (telemetry.uncorrected_ecc, node.profile) {
                (Some(_), _) => ecc.judged([]),
                (None, None) => ecc.not_applicable("this GPU reports no ECC errors"),
                (None, Some(_)) => {
                    ecc.blocked([Finding::new(
                        Code::GPU_ECC_UNREAD,
                        subject.clone(),
                        "NVML gave no count",
                    )]);
                }
            }
            sheet.sensors.push(Sensors { subject: subject.clone(), telemetry: telemetry.clone() });
        }
        let failures = gpu.failures.iter().map(|(stage, failure)| match failure.kind {
            FailureKind::MissingLibrary | FailureKind::Unreachable => {
                Finding::of_failure(node.subject(), stage, failure)
            }
            _ => Finding::of_failure(subject.clone(), stage, failure),
        });
        let failures: Vec<_> = failures.collect();
        if !failures.is_empty() {
            // A later try can fail when every figure is there already.
            sheet.check("benchmarks", &subject).blocked(failures.clone());
            sheet.unreached(|it| *it == subject).for_each(|check| check.blocked(failures.clone()));
        }
    }
}
