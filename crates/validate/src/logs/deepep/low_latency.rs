//! V1's low-latency test. It never prints "passed": its checks run before the first figure. Every
//! rank then prints three lines, in any order.

use std::collections::BTreeMap;

use fabprov_model::metric::Metric;

use super::{ADAPTER, NODE_GPUS, judge_evenness, judge_speed};
use crate::logs::report::Report;
use crate::logs::standard::{LowLatencyPath, Standard};
use crate::logs::text::{field, number, pattern};
use crate::results::{Code, Conditions, Detail, Measurement, Span, figure};

/// A rank moves 22 MB with the default arguments. Much less measures latency, not bandwidth.
const DEFAULT_MEGABYTES: f64 = 20.0;
/// A figure this many times an adapter's limit took another path.
const TOO_FAST: f64 = 1.25;

#[derive(Default)]
pub struct Test {
    /// A buffer has been allocated, and no figure has followed.
    starting: bool,
    /// How often each rank printed each of its lines.
    lines: BTreeMap<u16, [usize; 3]>,
    bandwidth: Span,
    microseconds: Span,
    megabytes: Span,
    /// These two swing with the skew between ranks, so they are not judged.
    dispatch: Span,
    combine: Span,
}

impl Test {
    pub fn record(&mut self, record: &str) {
        self.starting |= record.starts_with("Allocating buffer size: ");
        let line = pattern!(concat!(
            r"^\[rank ([0-9]+)\] Dispatch (?:\+ combine bandwidth: ([0-9.]+) GB/s, avg_t=([0-9.]+) us",
            r"|bandwidth: ([0-9.]+) GB/s, avg_t=[0-9.]+ us \| Combine bandwidth: ([0-9.]+) GB/s",
            r"|(send/recv) time: [0-9.+ ]+ us \| Combine send/recv time: [0-9.+ ]+ us)",
        ));
        let Some(line) = line.captures(record) else { return };
        let Some(rank) = field(&line, 1) else { return };
        let pair = |group| number(&line, group).zip(number(&line, group + 1));
        let which = if let Some((bandwidth, microseconds)) = pair(2) {
            self.bandwidth.add(bandwidth);
            self.microseconds.add(microseconds);
            self.megabytes.add(bandwidth * microseconds / 1e3);
            self.starting = false;
            0
        } else if let Some((dispatch, combine)) = pair(4) {
            self.dispatch.add(dispatch);
            self.combine.add(combine);
            1
        } else if line.get(6).is_some() {
            2
        } else {
            return;
        };
        self.lines.entry(rank).or_default()[which] += 1;
    }

    pub fn seen(&self) -> bool {
        self.starting || !self.lines.is_empty()
    }

    fn first_and_last_rank(&self) -> Option<(usize, usize)> {
        let (first, last) = self.lines.keys().next().zip(self.lines.keys().next_back())?;
        Some((usize::from(*first), usize::from(*last)))
    }

    pub fn summary(&self) -> Vec<String> {
        let Some((first, last)) = self.first_and_last_rank() else { return Vec::new() };
        let Self { bandwidth, microseconds, dispatch, combine, .. } = self;
        let lines = [
            Some(format!("DeepEP low-latency: {} ranks, from {first} to {last}", self.lines.len())),
            (bandwidth.seen())
                .map(|_| format!("  dispatch + combine: {bandwidth} GB/s, {microseconds} µs")),
            dispatch.seen().map(|_| format!("  dispatch {dispatch} GB/s, combine {combine} GB/s")),
        ];
        lines.into_iter().flatten().collect()
    }

    fn what_is_missing(&self) -> Option<String> {
        let Some((first, last)) = self.first_and_last_rank().filter(|_| !self.starting) else {
            return Some("no result follows the allocation of the buffer".to_owned());
        };
        // One node's log may start at any rank that a node does.
        let ranks = last - first + 1;
        let whole_nodes = ranks < NODE_GPUS || ranks % (NODE_GPUS / 2) == 0;
        if self.lines.len() < ranks || first % ranks.min(NODE_GPUS) != 0 || !whole_nodes {
            return Some(format!(
                "some ranks are missing: {} printed, up to {last}",
                self.lines.len()
            ));
        }
        let whole = |[a, b, c]: &&[usize; 3]| a == b && b == c;
        let done = self.lines.values().filter(whole).count();
        (done < ranks).then(|| format!("{done} of {ranks} ranks printed all three of their lines"))
    }

    pub fn judge(&self, standard: &Standard, ibgda_failed: bool, found: &mut Report) {
        if !self.seen() {
            return;
        }
        let missing = self.what_is_missing();
        if let Some(missing) = &missing {
            let evidence = format!("DeepEP low-latency: {missing}");
            found.add(standard.finding(Code::LOG_CUT_SHORT, evidence));
        }
        let Some(bandwidth) = self.bandwidth.seen() else { return };
        let ranks = self.first_and_last_rank().map_or(0, |(_, last)| last + 1);
        let unusual = if self.megabytes.lowest < DEFAULT_MEGABYTES {
            let moved = figure(self.megabytes.lowest);
            Some(format!("each rank moved {moved} MB, where the default workload is 22"))
        } else {
            (ranks < NODE_GPUS).then(|| format!("only {ranks} of a node's 8 ranks ran"))
        };
        if ranks == 1 && missing.is_none() {
            found.add(standard.finding(Code::LOG_ONE_RANK, "only rank 0 printed").fix("run 8"));
        }

        // What stays on a rank's own GPU, or on a node of several, crosses no adapter.
        let local = if ranks > NODE_GPUS { NODE_GPUS } else { 1 };
        let gain = ranks.max(NODE_GPUS) as f64 / (ranks.max(NODE_GPUS) - local) as f64;
        let adapter = standard.profile.and_then(|it| it.gbps_per_gpu()).map(|gbps| gbps / 8.0);
        let too_fast = standard.path == Some(LowLatencyPath::Ibgda)
            && !ibgda_failed
            && ranks == NODE_GPUS
            && adapter.is_some_and(|adapter| bandwidth.lowest > TOO_FAST * adapter * gain);
        if too_fast {
            let evidence = format!("low-latency: {bandwidth} GB/s is more than an adapter carries");
            let finding = standard.finding(Code::LOG_NO_FLOOR, evidence);
            let finding = finding.cause("NVLink carried the data, so IBGDA was not tested");
            found.add(finding.fix("run the test with --disable-nvlink, or across nodes"));
        }

        let metric = match standard.path {
            Some(LowLatencyPath::Nvlink) => Metric::LowLatencyNvlink,
            _ if ibgda_failed || too_fast => Metric::LowLatency,
            Some(LowLatencyPath::Ibgda) => Metric::LowLatencyIbgda,
            None if ranks > NODE_GPUS => Metric::LowLatencyIbgda,
            None => Metric::LowLatency,
        };
        let detail = Some(Detail::LowLatency {
            bandwidth,
            microseconds: self.microseconds,
            dispatch: self.dispatch.seen(),
            combine: self.combine.seen(),
        });
        let (subject, stat) = (standard.subject.clone(), bandwidth.stat());
        let measurement = Measurement {
            detail,
            ..Measurement::new(metric, subject, Conditions::default(), stat)
        };

        let cap = ADAPTER / NODE_GPUS as f64 * gain;
        let floor = standard.floors.get(Metric::LowLatencyIbgda, standard.profile);
        let single_nic = metric != Metric::LowLatencyNvlink
            && !ibgda_failed
            && unusual.is_none()
            && bandwidth.lowest <= cap
            && floor.is_none_or(|floor| bandwidth.lowest < floor.value);
        if single_nic {
            let evidence = format!(
                "low-latency: {bandwidth} GB/s; eight GPUs on one adapter reach at most {}",
                figure(cap)
            );
            found.add(standard.finding(Code::DEEPEP_SINGLE_NIC, evidence));
        }
        judge_evenness(metric.label(), bandwidth, standard, found);
        match (metric, &unusual) {
            (Metric::LowLatency, None) if !single_nic => {
                judge_either_path(measurement, standard, found);
            }
            _ => judge_speed(measurement, (unusual.as_deref(), single_nic), standard, found),
        }
    }
}

/// A figure under both paths' floors fails, and one over both passes.
fn judge_either_path(measurement: Measurement, standard: &Standard, found: &mut Report) {
    let value = measurement.stat.median;
    let floor = |metric| standard.floors.get(metric, standard.profile);
    let reading = format!("low-latency: {value:.2} GB/s");
    let (floor, finding) = match (floor(Metric::LowLatencyIbgda), floor(Metric::LowLatencyNvlink)) {
        (Some(ibgda), Some(nvlink)) if value < ibgda.value.min(nvlink.value) => {
            let limit =
                format!("the floor over IBGDA is {} ({})", figure(ibgda.value), ibgda.source);
            (Some(ibgda), standard.finding(Code::DEEPEP_SLOW, format!("{reading}; {limit}")))
        }
        (ibgda, Some(nvlink))
            if value >= nvlink.value.max(ibgda.as_ref().map_or(0.0, |f| f.value)) =>
        {
            let evidence = format!("{reading} is the speed of NVLink");
            (Some(nvlink), standard.finding(Code::DEEPEP_NVLINK_ONLY, evidence))
        }
        _ => {
            let evidence =
                format!("{reading}; the log does not show if NVLink or IBGDA carried it");
            let fix = "give `--profile NAME`, and `--path ibgda` if the test ran with \
                       --disable-nvlink or across nodes, else `--path nvlink`";
            (None, standard.finding(Code::LOG_NO_FLOOR, evidence).fix(fix))
        }
    };
    found.add(finding);
    found.measurements.push(Measurement { floor, ..measurement });
}
