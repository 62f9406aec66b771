//! DeepEP's tests. None of them has a speed threshold: a run at 7 GB/s exits 0.

mod low_latency;
mod throughput;
pub mod v2;

use super::text::{pattern, records};
use crate::logs::report::Report;
use crate::logs::standard::{Kind, Standard};
use crate::results::{Code, Measurement, Span, figure};

/// What a 400 Gb/s adapter carries, in GB/s.
const ADAPTER: f64 = 50.0;
const NODE_GPUS: usize = 8;
/// Repeats of a healthy run, and its ranks, agree far better than this.
const EVEN: f64 = 0.75;

#[derive(Default)]
pub struct Log {
    throughput: throughput::Tests,
    low_latency: low_latency::Test,
    v2: v2::Test,
    /// An error or a traceback that only DeepEP or NVSHMEM gives.
    recognised: bool,
}

impl Log {
    pub fn line(&mut self, line: &str) {
        let starts = pattern!(concat!(
            r"\[(?:config|layout|testing|tuning|rank [0-9]+)\] |(?:^|[ :])passed|Best (?:dispatch|combine)",
            r"|Allocating buffer size|EP: +[0-9]+/|> Testing with ",
            r"|> (?:Ranks|Experts|Tokens|#SM): [0-9]",
        ));
        if starts.is_match(line) {
            for record in records(line, starts).skip(1) {
                self.throughput.record(record);
                self.low_latency.record(record);
                self.v2.record(record);
            }
        }
        let marks = pattern!(concat!(
            r#"File "[^"]*(?:/deep_ep/|test_(?:intranode|internode|low_latency|ep)\.py)"#,
            r"|DeepEP (?:error:|timeout|(?:dispatch|combine) [A-Za-z ]*timeout)|Failed: (?:Assertion|CUDA) error",
            r"|transport: IBGDA|ibgda_[a-z_]+|ibgda\.cpp|GPU cannot map UAR|cudaHostRegister with IoMemory",
            r"|NVSHMEM API called|cannot allocate buffer on the specified|No module named 'deep_ep",
            r"|NCCL GIN is unavailable|Duplicate NCCL runtime found|Invalid NCCL versions",
        ));
        self.recognised = self.recognised || marks.is_match(line);
    }

    pub fn kinds(&self) -> Vec<Kind> {
        let mut kinds = self.throughput.kinds();
        kinds.extend(self.low_latency.seen().then_some(Kind::LowLatency));
        kinds.extend(self.v2.seen().then_some(Kind::DeepepV2));
        if kinds.is_empty() && (self.recognised || self.throughput.has_unclaimed_checks()) {
            kinds.push(Kind::Deepep);
        }
        kinds
    }

    pub fn summary(&self) -> Vec<String> {
        [self.throughput.summary(), self.low_latency.summary(), self.v2.summary()].concat()
    }

    pub fn judge(&self, standard: &Standard, ibgda_failed: bool, found: &mut Report) {
        self.throughput.judge(standard, found);
        self.low_latency.judge(standard, ibgda_failed, found);
        self.v2.judge(standard, found);
    }
}

/// Holds a figure to its floor, which is looked up unless it has one. `unusual` says why the
/// profile's floors don't hold for this run. When `explained`, another finding has said why it is slow.
fn judge_speed(
    measurement: Measurement,
    (unusual, explained): (Option<&str>, bool),
    standard: &Standard,
    found: &mut Report,
) {
    let (metric, value) = (measurement.metric, measurement.stat.median);
    let profile = standard.profile.filter(|_| unusual.is_none());
    let floor = measurement.floor.clone().or_else(|| standard.floors.get(metric, profile));
    let measurement = Measurement { floor, ..measurement };
    let reading = format!("{}: {value:.2} GB/s", measurement.label());
    let target = profile.and_then(|profile| profile.targets.get(&metric));
    let finding = match (measurement.limit(), target) {
        _ if explained => None,
        (Some(limit), _) if measurement.misses_floor() => {
            Some(standard.finding(Code::DEEPEP_SLOW, format!("{reading}; {limit}")))
        }
        (Some(_), Some(target)) if value < 0.9 * target.value => {
            let (value, source) = (figure(target.value), &target.source);
            let evidence = format!("{reading}; the target is {value} ({source})");
            Some(standard.finding(Code::DEEPEP_BELOW_USUAL, evidence))
        }
        (Some(_), _) => None,
        (None, _) => Some(match (unusual, standard.profile) {
            (Some(reason), _) => (standard.finding(Code::LOG_NO_FLOOR, reason))
                .fix("run the test as the `deepep` suite does, or set `floors` for the suite"),
            (None, None) => standard.finding(Code::LOG_NO_FLOOR, "DeepEP does not name the GPU"),
            (None, Some(profile)) => standard.finding(
                Code::LOG_NO_FLOOR,
                format!("profile {} has no floor for {}", profile.name, metric.label()),
            ),
        }),
    };
    found.findings.extend(finding);
    found.measurements.push(measurement);
}

fn judge_evenness(label: &str, span: Span, standard: &Standard, found: &mut Report) {
    if span.lowest < EVEN * span.highest {
        let share = 100.0 * span.lowest / span.highest;
        let evidence = format!("{label}: {span} GB/s; the slowest is {share:.0}% of the fastest");
        found.add(standard.finding(Code::LOG_UNEVEN, evidence));
    }
}
