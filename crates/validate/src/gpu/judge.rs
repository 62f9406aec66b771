//! Turns what the GPUs of a fleet gave into findings.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_fleet::profiles::{Floor, Profile};
use fabprov_model::bench::gpu::{PeerCopy, Rates, Telemetry, Throttle, Timing};
use fabprov_model::bench::{Failure, FailureKind, Outcome};

use super::Settings;
use crate::metric::Metric;
use crate::{
    Code, Conditions, Detail, Finding, Measurement, Sensors, Subject, Validation, figure, speed,
};

/// Healthy GPUs copy at 79% of their pin rate or more, and PCIe carries 76% of its line rate.
const SHARE_OF_RATE: f64 = 0.7;

#[derive(Clone, Debug)]
pub struct HostReadings<'a> {
    pub name: &'a str,
    pub profile: Option<&'a Profile>,
    pub gpus: Vec<GpuReadings>,
    pub peers: Outcome<Vec<PeerCopy>>,
}

#[derive(Clone, Debug, Default)]
pub struct GpuReadings {
    pub device_id: u16,
    pub rates: Option<Rates>,
    pub timings: Vec<Timing>,
    pub sustained: Vec<Timing>,
    pub telemetry: Option<Telemetry>,
    /// Each with the name of its check.
    pub failures: Vec<(&'static str, Failure)>,
}

/// Only GPUs of one model are compared. Without a floor that says all pairs of GPUs are linked
/// alike, a pair is compared only with the same pair of other hosts.
type Kind = (u16, Metric, Conditions, Option<(usize, usize)>);

pub fn judge(hosts: &[HostReadings], settings: &Settings) -> Validation {
    let mut found = Validation::default();
    let mut kinds: Vec<Kind> = Vec::new();
    let most_gpus = hosts.iter().map(|host| host.gpus.len()).max().unwrap_or(0);
    for host in hosts {
        found.findings.extend(count_gpus(host.name, host.gpus.len(), host.profile, most_gpus));
        let mut record = |gpu: &GpuReadings, subject, timing: &Timing, sustained, peer| {
            let measurement = measurement(subject, timing, sustained, peer);
            let floor = settings.floors.get(timing.metric, host.profile);
            let floor = floor.or_else(|| floor_from_rates(timing.metric, gpu.rates.as_ref()?));
            let pair = peer.filter(|_| floor.is_none()).map(|copy: &PeerCopy| (copy.from, copy.to));
            let wrong =
                Finding::of_faults(&measurement.subject, &measurement.label(), timing.faults);
            found.findings.extend(wrong);
            kinds.push((gpu.device_id, timing.metric, measurement.settings.clone(), pair));
            found.measurements.push(Measurement { floor, ..measurement });
        };
        for (index, gpu) in host.gpus.iter().enumerate() {
            for (timings, sustained) in [(&gpu.timings, false), (&gpu.sustained, true)] {
                for timing in timings {
                    record(gpu, Subject::gpu(host.name, index), timing, sustained, None);
                }
            }
            for copy in host.peers.iter().flatten().filter(|copy| copy.from == index) {
                let [from, to] = [copy.from, copy.to].map(|gpu| Subject::gpu(host.name, gpu));
                record(gpu, Subject::pair(from, to), &copy.timing, false, Some(copy));
            }
        }
        judge_conditions(host, &mut found);
    }

    let mut alike = BTreeMap::<&Kind, Vec<&Measurement>>::new();
    for (kind, measurement) in kinds.iter().zip(&found.measurements) {
        alike.entry(kind).or_default().push(measurement);
    }
    for ((_, metric, ..), alike) in alike {
        found.findings.extend(speed::judge(&alike, settings.tolerance, slow_code(*metric)));
    }
    hosts.iter().for_each(|host| pin_slow_peers(host, &mut found.findings));
    found
}

fn measurement(
    subject: Subject,
    timing: &Timing,
    sustained: bool,
    peer: Option<&PeerCopy>,
) -> Measurement {
    let bytes = (timing.metric != Metric::PatternTest).then_some(timing.bytes);
    let settings = Conditions { bytes, sustained, ..Conditions::default() };
    let detail = Some(match peer {
        Some(copy) => Detail::PeerCopy { direct: copy.direct, wrong: timing.faults.count },
        None => Detail::Gpu { bytes_tested: timing.bytes, wrong: timing.faults.count },
    });
    Measurement { detail, ..Measurement::new(timing.metric, subject, settings, timing.stat) }
}

fn slow_code(metric: Metric) -> Code {
    match metric {
        Metric::HostToDevice | Metric::DeviceToHost => Code::GPU_HOST_COPY_SLOW,
        Metric::Gemm => Code::GPU_GEMM_SLOW,
        Metric::PeerCopy => Code::GPU_PEER_SLOW,
        _ => Code::GPU_MEMORY_SLOW,
    }
}

fn floor_from_rates(metric: Metric, rates: &Rates) -> Option<Floor> {
    let (rate, name) = match slow_code(metric) {
        Code::GPU_MEMORY_SLOW => (rates.memory_pins, "pin rate"),
        Code::GPU_HOST_COPY_SLOW => (rates.pcie?, "PCIe rate"),
        _ => return None,
    };
    let source = format!("{:.0}% of its {name} of {}", SHARE_OF_RATE * 100.0, figure(rate));
    (rate > 0.0).then_some(Floor { value: rate * SHARE_OF_RATE, source })
}

pub fn count_gpus(
    host: &str,
    count: usize,
    profile: Option<&Profile>,
    most_in_fleet: usize,
) -> Option<Finding> {
    let subject = Subject::host(host);
    let (expected, by) = match profile.and_then(|profile| Some((profile.gpus?, &profile.name))) {
        Some((gpus, name)) => (gpus, format!("profile {name} has")),
        None => (most_in_fleet, "other hosts have".to_owned()),
    };
    if count < expected {
        let evidence = format!("{count} GPUs on the PCI bus; {by} {expected}");
        return Some(Finding::new(Code::GPU_MISSING, subject, evidence));
    }
    if count == 0 {
        return Some(Finding::new(Code::NO_GPU, subject, "no NVIDIA GPU is on the PCI bus"));
    }
    // With no count to expect and no fleet to compare with, seven GPUs would pass.
    let on_a_board = profile.is_some_and(|it| it.nvlinks.is_some() && it.gpus.is_none());
    (on_a_board && !count.is_power_of_two()).then(|| {
        let evidence = format!("{count} GPUs on the PCI bus; this model comes in 1, 2, 4 or 8");
        Finding::new(Code::GPU_MISSING, subject, evidence)
    })
}

/// The checks that gave no figure, and the sensors.
fn judge_conditions(host: &HostReadings, found: &mut Validation) {
    if let Err(failure) = &host.peers {
        found.add(Finding::of_failure(Subject::host(host.name), "GPU to GPU", failure));
    }
    let staged = host.peers.iter().flatten().filter(|copy| !copy.direct).count();
    if staged > 0 {
        let evidence = format!("{staged} of its GPU to GPU copies went through host memory");
        found.add(Finding::new(Code::GPU_NO_PEER_ACCESS, Subject::host(host.name), evidence));
    }
    for (index, gpu) in host.gpus.iter().enumerate() {
        let subject = Subject::gpu(host.name, index);
        for (check, failure) in &gpu.failures {
            let subject = match failure.kind {
                FailureKind::MissingLibrary | FailureKind::Unreachable => Subject::host(host.name),
                _ => subject.clone(),
            };
            found.add(Finding::of_failure(subject, check, failure));
        }
        if let Some(telemetry) = gpu.telemetry.clone() {
            let faults = sensor_faults(&telemetry, host.profile).into_iter();
            found
                .findings
                .extend(faults.map(|(code, why)| Finding::new(code, subject.clone(), why)));
            found.sensors.push(Sensors { subject, telemetry });
        }
    }
}

pub fn sensor_faults(seen: &Telemetry, profile: Option<&Profile>) -> Vec<(Code, String)> {
    let mut faults = Vec::new();
    if seen.samples == 0 {
        faults.push((Code::UNSUPPORTED, "sensors: NVML gave no throttle reasons".to_owned()));
    }
    for (throttle, &samples) in &seen.throttled {
        let (code, reason) = match throttle {
            // Every GPU reaches its power limit in a GEMM, and this one blips as clocks change.
            Throttle::PowerCap => continue,
            Throttle::HardwareSlowdown if samples < 3 => continue,
            Throttle::ClocksSetByUser => (Code::GPU_CLOCKS_SET, "a clock setting"),
            Throttle::HardwareSlowdown => (Code::GPU_THROTTLED, "hardware slowdown"),
            Throttle::SoftwareThermal | Throttle::HardwareThermal => (Code::GPU_THROTTLED, "heat"),
            Throttle::PowerBrake => (Code::GPU_THROTTLED, "the power brake"),
        };
        let evidence = format!("held back by {reason} in {samples} of {} samples", seen.samples);
        faults.push((code, evidence));
    }
    let expected =
        profile.map_or((None, None), |profile| (profile.pcie_generation, profile.pcie_width));
    for (name, seen, expected) in
        [("Gen", seen.pcie_generation, expected.0), ("x", seen.pcie_width, expected.1)]
    {
        // A VM that hides the link reports 0.
        if let (Some(seen @ 1..), Some(expected)) = (seen, expected)
            && seen < expected
        {
            let evidence = format!("PCIe {name}{seen} under load, not {name}{expected}");
            faults.push((Code::GPU_PCIE_LINK, evidence));
        }
    }
    for (code, count, what) in [
        (Code::GPU_ECC_UNCORRECTED, seen.uncorrected_ecc, "uncorrected ECC errors"),
        (Code::GPU_CORRECTED_ERRORS, seen.corrected_ecc, "corrected ECC errors"),
        (Code::GPU_CORRECTED_ERRORS, seen.pcie_replays, "PCIe replays"),
    ] {
        if let Some(count @ 1..) = count {
            faults.push((code, format!("{count} {what} during the test")));
        }
    }
    faults
}

/// A GPU that is slow with every peer is the fault, and a host on which all are slow is.
fn pin_slow_peers(host: &HostReadings, findings: &mut Vec<Finding>) {
    let ends = |finding: &Finding| match (&finding.subject, finding.code) {
        (Subject::Pair { from, to }, Code::GPU_PEER_SLOW) => match (&**from, &**to) {
            (Subject::Gpu { host: name, gpu: from }, Subject::Gpu { gpu: to, .. }) => {
                (name == host.name).then_some([*from, *to])
            }
            _ => None,
        },
        _ => None,
    };
    let slow: BTreeSet<_> = findings.iter().filter_map(ends).collect();
    let tested: Vec<_> = host.peers.iter().flatten().map(|copy| [copy.from, copy.to]).collect();
    let mut merge = |subject: Subject, among: &str, covers: &dyn Fn([usize; 2]) -> bool| {
        let merged: Vec<_> =
            findings.extract_if(.., |finding| ends(finding).is_some_and(covers)).collect();
        if let Some(example) = merged.first() {
            let evidence = format!("slow {among}, as in {}", example.evidence);
            findings.push(Finding::new(Code::GPU_PEER_SLOW, subject, evidence));
        }
    };
    if slow.len() == tested.len() {
        return merge(Subject::host(host.name), "between all its GPUs", &|_| true);
    }
    for gpu in 0..host.gpus.len() {
        let slow_with_all = |side: usize| {
            let own: Vec<_> = tested.iter().filter(|pair| pair[side] == gpu).collect();
            own.len() > 1 && own.iter().all(|pair| slow.contains(*pair))
        };
        if slow_with_all(0) || slow_with_all(1) {
            merge(Subject::gpu(host.name, gpu), "with every peer", &|pair| pair.contains(&gpu));
        }
    }
}
