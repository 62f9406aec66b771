//! A figure, with what it is of and how it was taken.

use fabprov_fleet::config::host_list;
use fabprov_fleet::profiles::Floor;
use fabprov_model::bench::rdma::{Memory, Registration, Shape};
use fabprov_model::metric::Metric;
use fabprov_model::stat::Stat;
use serde::{Deserialize, Serialize};

use super::span::Span;
use super::subject::Subject;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub metric: Metric,
    pub subject: Subject,
    pub settings: Conditions,
    /// In the metric's unit.
    #[serde(flatten)]
    pub stat: Stat,
    /// Absent where nothing says what to expect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Detail>,
}

/// Figures of one metric are comparable when these are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    /// The size of the buffer or message. Absent where it is whatever memory was free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_pairs: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<usize>,
    /// The hosts of a job whose subject is the fleet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<String>,
    /// As a log names it, where the metric does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// Taken at the end of a burn.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sustained: bool,
    /// Both ends were on one device, so no link was crossed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub loopback: bool,
}

/// What else the benchmark saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Detail {
    Gpu {
        bytes_tested: usize,
        wrong: u64,
    },
    PeerCopy {
        direct: bool,
        wrong: u64,
    },
    /// `in_flight` is less than the settings ask for on a link too slow to drain that in time.
    RdmaWrite {
        in_flight: Shape,
        registration: Option<Registration>,
        wrong: u64,
    },
    Collective {
        microseconds: f64,
        algbw: f64,
        wrong: u64,
        nccl_version: i32,
    },
    /// A row of nccl-tests. The figure is the out-of-place one.
    TableRow {
        microseconds: f64,
        algbw: f64,
        in_place_busbw: f64,
    },
    /// What a DeepEP log's ranks, nodes or runs printed. The figure is the lowest.
    Printed {
        bandwidth: Span,
        /// The NVLink figure beside an internode one. The workload fixes their ratio.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        nvlink: Option<Span>,
    },
    LowLatency {
        bandwidth: Span,
        microseconds: Span,
        dispatch: Option<Span>,
        combine: Option<Span>,
    },
}

impl Measurement {
    pub fn new(metric: Metric, subject: Subject, settings: Conditions, stat: Stat) -> Self {
        Self { metric, subject, settings, stat, floor: None, detail: None }
    }

    /// So that a job's figure is compared only with that of the same hosts.
    pub fn on_hosts<S: AsRef<str>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        let mut names: Vec<_> = names.into_iter().collect();
        if self.subject == Subject::Fleet && !names.is_empty() {
            names.sort_by_cached_key(|name| (name.as_ref().len(), name.as_ref().to_owned()));
            self.settings.hosts = Some(host_list(&names));
        }
        self
    }

    /// The figure over its floor, so 1 or more is a pass. For a latency it is the inverse.
    pub fn score(&self) -> Option<f64> {
        let ratio = self.stat.median / self.floor.as_ref()?.value;
        Some(if self.metric.lower_is_better() { ratio.recip() } else { ratio })
    }

    pub fn misses_floor(&self) -> bool {
        self.score().is_some_and(|score| score < 1.0)
    }

    /// A collective this slow has filled its links, and larger sizes would only take longer. At
    /// 8 GiB a healthy fabric takes 0.4 s.
    pub fn ends_sweep(&self) -> bool {
        matches!(self.detail, Some(Detail::Collective { microseconds, .. }) if microseconds > 5e5)
    }

    /// `HBM copy`, or `RDMA latency p50, host memory`.
    pub fn label(&self) -> String {
        let memory = match self.settings.memory.filter(|_| self.metric.lower_is_better()) {
            Some(Memory::Gpu) => ", GPU memory",
            Some(Memory::Host) => ", host memory",
            None => "",
        };
        let sustained = if self.settings.sustained { ", sustained" } else { "" };
        let loopback = if self.settings.loopback { ", loopback" } else { "" };
        let operation = self.settings.operation.as_ref().map(|name| format!(", {name}"));
        let operation = operation.unwrap_or_default();
        format!("{}{operation}{memory}{sustained}{loopback}", self.metric.label())
    }

    /// `the floor is 48 (its source)`. It has a unit wherever the measurement may be shown in another.
    pub fn limit(&self) -> Option<String> {
        let (floor, lower) = (self.floor.as_ref()?, self.metric.lower_is_better());
        let kind = if lower { "ceiling" } else { "floor" };
        let value = match [floor.value, self.stat.median].map(|it| scaled(it, self.metric.unit())) {
            [(1.0, _), (1.0, _)] => figure(floor.value),
            [(scale, unit), _] => format!("{} {unit}", figure(floor.value * scale)),
        };
        Some(format!("the {kind} is {value} ({})", floor.source))
    }

    /// For a figure within its own spread of its floor: a clause that says how close it is.
    pub fn closeness(&self) -> String {
        let near = self.floor.as_ref().filter(|floor| self.stat.is_near(floor.value));
        let clause = near.map(|floor| {
            let (gap, spread) = ((self.stat.median / floor.value - 1.0).abs(), self.stat.spread);
            format!(
                "; it misses by only {:.1}%, and its {} samples vary by ±{:.1}%",
                100.0 * gap,
                self.stat.samples,
                50.0 * spread
            )
        });
        clause.unwrap_or_default()
    }
}

/// Three significant digits or more, with no exponent and no trailing zeros.
pub fn figure(value: f64) -> String {
    let decimals = if value.is_normal() { 2 - value.abs().log10().floor() as i32 } else { 0 };
    let text = format!("{value:.*}", decimals.clamp(0, 9) as usize);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

/// The factor and the unit in which a rate of about `value` reads best: 0.002 Gb/s is 2 Mb/s.
pub fn scaled(value: f64, unit: &'static str) -> (f64, &'static str) {
    match unit {
        "Gb/s" if value < 1.0 => (1e3, "Mb/s"),
        "GB/s" if value < 1.0 => (1e3, "MB/s"),
        _ => (1.0, unit),
    }
}

pub fn size(bytes: usize) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(3);
    let unit = ["B", "KiB", "MiB", "GiB"][power as usize];
    format!("{} {unit}", figure(bytes as f64 / f64::from(1 << (10 * power))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_floor_names_its_unit_unless_the_measurement_has_the_same() {
        let limit = |median, value| {
            let (metric, stat) = (Metric::RdmaWriteHost, Stat { median, ..Stat::default() });
            let plain = Measurement::new(metric, Subject::Fleet, Conditions::default(), stat);
            Measurement { floor: Some(Floor { value, source: "set".into() }), ..plain }.limit()
        };
        assert_eq!(limit(196.0, 360.0).unwrap(), "the floor is 360 (set)");
        assert_eq!(limit(0.16, 2.25).unwrap(), "the floor is 2.25 Gb/s (set)");
        assert_eq!(limit(0.001, 0.002).unwrap(), "the floor is 2 Mb/s (set)");
    }

    #[test]
    fn figures_keep_three_digits() {
        let shown = [3086.4, 400.0, 35.26, 2.5, 0.071_23, 0.0].map(super::figure);
        assert_eq!(shown, ["3086", "400", "35.3", "2.5", "0.0712", "0"]);
        assert_eq!([8, 1536, 8 << 30].map(super::size), ["8 B", "1.5 KiB", "8 GiB"]);
    }
}
