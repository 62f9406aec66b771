//! V2's `test_ep.py`. Its checks run after its results and print nothing, so only the exit status
//! proves a pass.

use std::collections::BTreeMap;

use fabprov_fleet::profiles::Floor;
use fabprov_model::metric::Metric;

use super::{judge_evenness, judge_speed};
use crate::logs::report::Report;
use crate::logs::standard::Standard;
use crate::logs::text::{field, number, pattern};
use crate::results::{Code, Conditions, Detail, Measurement, Span};

const OPERATIONS: [&str; 5] =
    ["dispatch", "expanded dispatch", "cached dispatch", "combine", "reduced combine"];
/// Figures are published for these alone.
const WITH_FLOORS: [&str; 2] = ["dispatch", "combine"];

/// What the test is given to do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Workload {
    pub tokens: usize,
    pub hidden: usize,
    pub top_k: usize,
    pub sms: usize,
}

impl Workload {
    /// That of the figures in DeepEP's README, which the floors come from. The test's defaults are
    /// smaller.
    pub fn published(crosses_nodes: bool) -> Self {
        Self { tokens: 8192, hidden: 7168, top_k: 8, sms: if crosses_nodes { 12 } else { 64 } }
    }

    fn is_at_least(self, other: Self) -> bool {
        self.tokens >= other.tokens
            && self.hidden >= other.hidden
            && self.top_k >= other.top_k
            && self.sms >= other.sms
    }
}

#[derive(Default)]
pub struct Test {
    started: bool,
    /// How many NVLink domains the ranks are in. On most machines each node is one.
    domains: Option<usize>,
    workload: Workload,
    ranks: Option<usize>,
    /// How often each rank printed each operation.
    records: BTreeMap<u16, [usize; OPERATIONS.len()]>,
    /// Between nodes and over NVLink, by place in `OPERATIONS`.
    rates: BTreeMap<usize, [Span; 2]>,
}

impl Test {
    pub fn record(&mut self, record: &str) {
        if record.starts_with("> ") {
            return self.heading(record);
        }
        let line = pattern!(
            r"^EP: +([0-9]+)/([0-9]+) \| ([a-z ]+): +([0-9.]+) GB/s \(SO\), +([0-9.]+) GB/s \(SU\)"
        );
        if let Some(line) = line.captures(record)
            && let Some(rank) = field(&line, 1)
            && let Some(operation) = OPERATIONS.iter().position(|name| *name == &line[3])
            && let Some((out, up)) = number(&line, 4).zip(number(&line, 5))
        {
            self.ranks = field(&line, 2);
            self.records.entry(rank).or_default()[operation] += 1;
            let [between, within] = self.rates.entry(operation).or_default();
            between.add(out);
            within.add(up);
        }
    }

    fn heading(&mut self, record: &str) {
        self.started |= pattern!(r"^> (?:Testing with [a-z_]+=|Ranks: [0-9]+ x )").is_match(record);
        let setting = pattern!(concat!(
            r"^> (?:Ranks: ([0-9]+) x|Experts: ([0-9]+)/|#SM: ([0-9]+),",
            r"|Tokens: [0-9]+ \(max: ([0-9]+)\), hidden: ([0-9]+))",
        ));
        let Some(setting) = setting.captures(record) else { return };
        self.domains = field(&setting, 1).or(self.domains);
        let Workload { tokens, hidden, top_k, sms } = &mut self.workload;
        for (group, value) in [(2, top_k), (3, sms), (4, tokens), (5, hidden)] {
            *value = field(&setting, group).unwrap_or(*value);
        }
    }

    pub fn seen(&self) -> bool {
        self.started || !self.rates.is_empty()
    }

    pub fn summary(&self) -> Vec<String> {
        let title = self.ranks.map(|ranks| format!("DeepEP V2: {ranks} ranks"));
        let rates = self.rates.iter().map(|(&operation, [out, up])| {
            let (name, count) = (OPERATIONS[operation], out.count);
            format!("  {name}: {out:.0} GB/s (SO), {up:.0} GB/s (SU), in {count} records")
        });
        title.into_iter().chain(rates).collect()
    }

    fn what_is_missing(&self, expected_ranks: Option<usize>) -> Option<String> {
        let cases = self.records.values().flatten().copied().max().unwrap_or(0);
        let whole = self.records.values().filter(|counts| counts.iter().all(|&n| n == cases));
        let (whole, due) = (whole.count(), expected_ranks.unwrap_or(self.records.len()).max(1));
        (whole != due).then(|| format!("{whole} of {due} ranks printed all five of their records"))
    }

    fn crosses_nodes(&self) -> bool {
        match self.domains {
            Some(domains) => domains > 1,
            None => self.rates.values().any(|[out, _]| out.highest > 0.0),
        }
    }

    /// Why the profile's floors do not hold.
    fn unusual(&self) -> Option<String> {
        let published = Workload::published(self.crosses_nodes());
        let Workload { tokens, hidden, top_k, sms } = published;
        (self.domains.is_none() || !self.workload.is_at_least(published)).then(|| {
            format!(
                "the floors are for {tokens} tokens of {hidden}, top {top_k}, on {sms} SMs, \
                 and the log does not show that much"
            )
        })
    }

    /// The figure counts the tokens that stay on their node: a half of two nodes', a quarter of four.
    /// A profile's floor is for two.
    fn scale_out_floor(&self, standard: &Standard) -> Option<Floor> {
        let nodes = self.domains.filter(|&nodes| nodes > 2 && self.unusual().is_none())?;
        if standard.floors.get(Metric::ScaleOut, None).is_some() {
            return None;
        }
        let floor = standard.floors.get(Metric::ScaleOut, standard.profile)?;
        Some(Floor {
            value: floor.value * nodes as f64 / (nodes - 1) as f64 / 2.0,
            source: format!("{}, scaled to {nodes} nodes", floor.source),
        })
    }

    pub fn judge(&self, standard: &Standard, found: &mut Report) {
        if !self.seen() {
            return;
        }
        if !standard.exit_is_judged {
            let evidence =
                "DeepEP V2 checks its data after its results, and prints nothing when it passes";
            let fix = "go by the test's exit status, as `fabprov validate --suite deepep` does";
            found.add(standard.finding(Code::LOG_UNCHECKED, evidence).fix(fix));
        } else if let Some(missing) = self.what_is_missing(standard.ranks) {
            found.add(standard.finding(Code::LOG_CUT_SHORT, format!("DeepEP V2: {missing}")));
        }
        // Between nodes the workload fixes the ratio of the two, so only the slower link is judged.
        let judged = if self.crosses_nodes() { Metric::ScaleOut } else { Metric::ScaleUp };
        let unusual = self.unusual();
        for (&operation, spans) in &self.rates {
            let name = OPERATIONS[operation];
            let operation = Some(name.to_owned());
            let settings = Conditions { operation, ranks: self.ranks, ..Conditions::default() };
            for (metric, &bandwidth) in [Metric::ScaleOut, Metric::ScaleUp].into_iter().zip(spans) {
                if metric == Metric::ScaleOut && judged != metric {
                    continue;
                }
                let (subject, stat) = (standard.subject.clone(), bandwidth.stat());
                let mut measurement = Measurement {
                    detail: Some(Detail::Printed { bandwidth, nvlink: None }),
                    ..Measurement::new(metric, subject, settings.clone(), stat)
                };
                if metric == judged && WITH_FLOORS.contains(&name) {
                    measurement.floor = self.scale_out_floor(standard);
                    judge_evenness(&measurement.label(), bandwidth, standard, found);
                    judge_speed(measurement, (unusual.as_deref(), false), standard, found);
                } else {
                    found.measurements.push(measurement);
                }
            }
        }
    }
}
