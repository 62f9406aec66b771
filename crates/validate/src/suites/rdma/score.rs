//! Turns one path's readings into figures, and a score for the locator.

use fabprov_fleet::profiles::Floor;
use fabprov_model::bench::rdma::{Address, Latency, Memory, PING_BYTES, Registration};
use fabprov_model::metric::Metric;
use fabprov_model::stat::Stat;

use super::members::Member;
use super::readings::{PathReadings, WriteReading};
use super::settings::Settings;
use crate::locate::{Pair, Trial};
use crate::results::{Conditions, Detail, Measurement, Subject};

/// Published floors are 90% to 96% of line rate.
const SHARE_OF_LINE_RATE: f64 = 0.9;

/// What is kept of a path to explain a finding.
pub struct Tested {
    pub trial: Trial,
    pub addresses: Option<[Address; 2]>,
    pub registrations: [Option<Registration>; 2],
    /// Its figure with the lowest score, or why it has none.
    pub worst: Result<Measurement, String>,
    /// Its speed from host memory, where that was clearly better than from GPU memory.
    pub better_from_host: Option<f64>,
}

pub fn line_rate(members: &[Member], (a, b): Pair) -> f64 {
    members[a].line_rate.min(members[b].line_rate)
}

pub fn write_floor(
    members: &[Member],
    settings: &Settings,
    path: &PathReadings,
    memory: Memory,
    sender: usize,
) -> Option<Floor> {
    let metric = if memory == Memory::Gpu { Metric::RdmaWriteGpu } else { Metric::RdmaWriteHost };
    let profile = members[[path.ends.0, path.ends.1][sender]].node.profile;
    settings.floors.get(metric, profile).or_else(|| {
        // All rails at once can outrun a healthy host's memory, so it has a floor only by itself.
        (memory == Memory::Gpu || !path.has_gpu_direct()).then(|| Floor {
            value: SHARE_OF_LINE_RATE * line_rate(members, path.ends),
            source: format!("{:.0}% of line rate", SHARE_OF_LINE_RATE * 100.0),
        })
    })
}

/// The bandwidth from the memory that jobs use sets the score. The rest can only fail it.
pub fn score(settings: &Settings, path: &PathReadings, measurements: &[Measurement]) -> Tested {
    let is_wrong = path.writes.iter().any(|write| write.faults.count > 0);
    let broken = path.broken.as_ref().map(|failure| failure.error.to_string());
    let broken = broken.or(is_wrong.then(|| "wrong data".to_owned()));
    let main = path.writes.iter().map(|write| write.memory).min();
    let scored = measurements.iter().filter_map(|measurement| {
        let is_main = measurement.settings.memory == main && !measurement.metric.lower_is_better();
        Some((measurement.score().filter(|score| is_main || *score < 1.0)?, measurement))
    });
    let (score, worst) = match (broken, scored.min_by(|a, b| a.0.total_cmp(&b.0))) {
        (None, Some((score, worst))) if main.is_some() => (score, Ok(worst.clone())),
        (reason, _) => (0.0, Err(reason.unwrap_or_else(|| "nothing was written".to_owned()))),
    };
    Tested {
        trial: Trial { ends: path.ends, score },
        addresses: path.addresses,
        registrations: path.gpu_memory.clone().map(|end| end?.ok()?),
        better_from_host: better_from_host(settings, path, &worst),
        worst,
    }
}

fn better_from_host(
    settings: &Settings,
    path: &PathReadings,
    worst: &Result<Measurement, String>,
) -> Option<f64> {
    let from_gpu = match worst {
        Ok(worst) if worst.metric == Metric::RdmaWriteGpu => worst.stat.median,
        Err(_) if path.has_gpu_direct() => 0.0,
        _ => return None,
    };
    let sound = |write: &&WriteReading| write.memory == Memory::Host && write.faults.count == 0;
    let [there, back] = Vec::from_iter(path.writes.iter().filter(sound))[..] else {
        return None;
    };
    let from_host = there.written.gbps.median.min(back.written.gbps.median);
    (from_gpu < from_host * (1.0 - settings.tolerance.0)).then_some(from_host)
}

/// The writes first, in their order.
pub fn measurements(
    members: &[Member],
    settings: &Settings,
    path: &PathReadings,
) -> Vec<Measurement> {
    let ends = [&members[path.ends.0], &members[path.ends.1]];
    let measurement = |metric, memory, sender: usize, stat, conditions| {
        let subject = Subject::pair(ends[sender].subject.clone(), ends[1 - sender].subject.clone());
        let loopback = path.ends.0 == path.ends.1;
        let conditions = Conditions { memory: Some(memory), loopback, ..conditions };
        let floor = settings.floors.get(metric, ends[sender].node.profile);
        Measurement { floor, ..Measurement::new(metric, subject, conditions, stat) }
    };
    let shape = settings.shape();
    let writes = path.writes.iter().map(|WriteReading { memory, sender, written, faults }| {
        let (metric, registration) = match memory {
            Memory::Gpu => (
                Metric::RdmaWriteGpu,
                path.gpu_memory[*sender].clone().and_then(Result::ok).flatten(),
            ),
            Memory::Host => (Metric::RdmaWriteHost, None),
        };
        let conditions = Conditions {
            bytes: Some(shape.message_bytes),
            queue_pairs: Some(shape.queue_pairs),
            depth: Some(shape.depth),
            ..Conditions::default()
        };
        let floor = write_floor(members, settings, path, *memory, *sender);
        let write = measurement(metric, *memory, *sender, written.gbps, conditions);
        let detail =
            Detail::RdmaWrite { in_flight: written.shape, registration, wrong: faults.count };
        Measurement { detail: Some(detail), floor, ..write }
    });
    let latencies = path.latencies.iter().flat_map(|(memory, Latency { p50, p99 })| {
        let p99 = Stat { median: *p99, ..*p50 };
        [(Metric::RdmaLatencyP50, *p50), (Metric::RdmaLatencyP99, p99)].map(|(metric, stat)| {
            let conditions = Conditions { bytes: Some(PING_BYTES), ..Conditions::default() };
            measurement(metric, *memory, 0, stat, conditions)
        })
    });
    writes.chain(latencies).collect()
}
