//! V1's intranode and internode tests: checks, then three sweeps that each end in a Best line.

use fabprov_model::metric::Metric;

use super::{ADAPTER, NODE_GPUS, judge_evenness, judge_speed};
use crate::logs::report::Report;
use crate::logs::standard::{Kind, Standard};
use crate::logs::text::{field, number, pattern};
use crate::results::{Code, Conditions, Detail, Measurement, Span, figure};

const PHASES: [&str; 3] = ["dispatch (FP8)", "dispatch (BF16)", "combine"];
const INTRANODE: [Metric; 3] =
    [Metric::IntranodeDispatchFp8, Metric::IntranodeDispatchBf16, Metric::IntranodeCombine];
const INTERNODE: [Metric; 3] =
    [Metric::InternodeDispatchFp8, Metric::InternodeDispatchBf16, Metric::InternodeCombine];
/// Each input is checked in this many ways. A version has two to four inputs.
const CHECKS_PER_INPUT: usize = 8;
/// The NVLink figure is 3.27 times the RDMA one on two nodes, and about twice it on four or more.
const TWO_NODE_RATIO: f64 = 2.9;
/// Healthy runs at 400 Gb/s start at 38 GB/s.
const USUAL: f64 = 38.0;

#[derive(Default)]
pub struct Tests {
    intranode: Test,
    internode: Test,
    /// The test that the last config line began.
    current: Option<Kind>,
    /// Checks whose test an excerpt has not shown yet.
    unclaimed: Checks,
}

#[derive(Clone, Copy, Default)]
struct Checks {
    begun: usize,
    passed: usize,
    fp8: usize,
}

/// Each node prints all of it, so everything is counted.
#[derive(Default)]
struct Test {
    seen: bool,
    configs: usize,
    small_workload: Option<String>,
    checks: Checks,
    in_sweep: bool,
    best: [Span; 3],
    best_nvlink: [Span; 3],
}

impl Tests {
    pub fn record(&mut self, record: &str) {
        let config =
            pattern!(r"^\[config\] num_tokens=([0-9]+), hidden=([0-9]+), num_topk(_groups)?=");
        let rates = pattern!(r"[ :]([0-9.]+) GB/s \((?:RDMA\), ([0-9.]+) GB/s \()?NVL\)");
        if let Some(config) = config.captures(record) {
            let kind = if config.get(3).is_some() { Kind::Internode } else { Kind::Intranode };
            self.current = Some(kind);
            let test = self.test(kind);
            test.configs += 1;
            let [tokens, hidden] = [1, 2].map(|group| field(&config, group).unwrap_or(0_usize));
            if tokens < 4096 || hidden < 7168 {
                test.small_workload = Some(format!(
                    "{tokens} tokens of {hidden} are less than the default workload, 4096 of 7168"
                ));
            }
        } else if let Some(input) = record.strip_prefix("[testing] Running with ") {
            let checks = self.checks();
            checks.begun += 1;
            checks.fp8 += usize::from(input.starts_with("FP8"));
        } else if record.trim_start_matches([' ', ':']).starts_with("passed") {
            let checks = self.checks();
            checks.passed = checks.begun.min(checks.passed + 1);
        } else if (record.starts_with("[tuning] SMs") || record.starts_with("Best "))
            && let Some(rates) = rates.captures(record)
            && let Some(rate) = number(&rates, 1)
        {
            let unclaimed = std::mem::take(&mut self.unclaimed);
            let internode = rates.get(2).is_some();
            let test = self.test(if internode { Kind::Internode } else { Kind::Intranode });
            test.checks.begun += unclaimed.begun;
            test.checks.passed += unclaimed.passed;
            test.checks.fp8 += unclaimed.fp8;
            let best = record.strip_prefix("Best ").unwrap_or_default();
            let phase = PHASES.iter().position(|phase| best.starts_with(phase));
            test.in_sweep = phase.is_none();
            if let Some(phase) = phase {
                test.best[phase].add(rate);
                number(&rates, 2).into_iter().for_each(|rate| test.best_nvlink[phase].add(rate));
            }
        }
    }

    fn test(&mut self, kind: Kind) -> &mut Test {
        let test = if kind == Kind::Internode { &mut self.internode } else { &mut self.intranode };
        test.seen = true;
        test
    }

    fn checks(&mut self) -> &mut Checks {
        match self.current {
            Some(kind) => &mut self.test(kind).checks,
            None => &mut self.unclaimed,
        }
    }

    fn seen(&self) -> impl Iterator<Item = (Kind, &Test)> {
        let tests = [(Kind::Intranode, &self.intranode), (Kind::Internode, &self.internode)];
        tests.into_iter().filter(|(_, test)| test.seen)
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.seen().map(|(kind, _)| kind).collect()
    }

    pub fn has_unclaimed_checks(&self) -> bool {
        self.unclaimed.begun > 0
    }

    pub fn summary(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (kind, test) in self.seen() {
            let Checks { begun, passed, .. } = test.checks;
            lines.push(match begun {
                0 => format!("{}: no checks shown", kind.label()),
                _ => format!("{}: {passed} of {begun} checks passed", kind.label()),
            });
            for phase in test.phases_shown() {
                let rates = match test.best_nvlink[phase].seen() {
                    Some(nvlink) => format!("(RDMA), {nvlink} GB/s (NVL)"),
                    None => "(NVL)".to_owned(),
                };
                lines.push(format!("  best {}: {} GB/s {rates}", PHASES[phase], test.best[phase]));
            }
        }
        lines
    }

    pub fn judge(&self, standard: &Standard, found: &mut Report) {
        if self.has_unclaimed_checks() {
            let Checks { begun, passed, .. } = self.unclaimed;
            let evidence = format!("{passed} of {begun} checks passed, and no Best line follows");
            found.add(standard.finding(Code::LOG_CUT_SHORT, evidence));
        }
        for (kind, test) in self.seen() {
            test.judge_extent(kind, standard, found);
            test.judge_speeds(kind, standard, found);
        }
    }
}

impl Test {
    fn phases_shown(&self) -> impl Iterator<Item = usize> {
        (0..PHASES.len()).filter(|&phase| self.best[phase].count > 0)
    }

    fn judge_extent(&self, kind: Kind, standard: &Standard, found: &mut Report) {
        let Checks { begun, passed, fp8 } = self.checks;
        let runs = self.best.iter().map(|best| best.count).fold(self.configs.max(1), usize::max);
        // A build for A100 has no FP8.
        let without_fp8 = kind == Kind::Intranode
            && (fp8, self.best[0].count) == (0, 0)
            && begun >= 2 * CHECKS_PER_INPUT * runs;
        let mut missing: Vec<_> = (usize::from(without_fp8)..PHASES.len())
            .filter(|&phase| self.best[phase].count < runs)
            .map(|phase| format!("Best {}", PHASES[phase]))
            .collect();
        if missing.is_empty() && self.in_sweep {
            missing.push("end to its last sweep".to_owned());
        }
        let label = kind.label();
        if !missing.is_empty() {
            let whose = if runs > 1 { format!("one of {runs} runs or nodes") } else { "it".into() };
            let evidence = format!("{label}: {whose} has no {}", missing.join(", no "));
            found.add(standard.finding(Code::LOG_CUT_SHORT, evidence));
        }
        let round = CHECKS_PER_INPUT * runs;
        let least = round * if without_fp8 { 2 } else { 3 };
        let due = begun.max(least).next_multiple_of(round);
        if passed < due {
            let (code, evidence) = match begun {
                0 if self.phases_shown().next().is_none() => return,
                0 => (Code::LOG_UNCHECKED, "its [testing] lines are missing".to_owned()),
                _ => (Code::LOG_CUT_SHORT, format!("only {passed} of {due} checks say `passed`")),
            };
            found.add(standard.finding(code, format!("{label}: {evidence}")));
        }
    }

    fn judge_speeds(&self, kind: Kind, standard: &Standard, found: &mut Report) {
        let metrics = if kind == Kind::Internode { INTERNODE } else { INTRANODE };
        let two_nodes = (self.phases_shown())
            .all(|phase| self.best_nvlink[phase].lowest > TWO_NODE_RATIO * self.best[phase].lowest);
        let unusual = self.small_workload.as_deref();
        let own_floors = metrics.iter().any(|&metric| standard.floors.get(metric, None).is_some());
        let fastest = self.phases_shown().map(|phase| self.best[phase].lowest).reduce(f64::max);
        let allowed = |phase: usize| {
            let floor = standard.floors.get(metrics[phase], standard.profile);
            floor.is_some_and(|floor| self.best[phase].lowest >= floor.value)
        };
        let mut single_nic = false;
        if let Some(fastest) = fastest
            && kind == Kind::Internode
            && unusual.is_none()
            && !self.phases_shown().all(allowed)
        {
            // The figure counts the tokens that stay on their node: a half of two, a quarter of four.
            let cap = ADAPTER / NODE_GPUS as f64 * if two_nodes { 2.0 } else { 4.0 / 3.0 };
            let reading = format!("internode RDMA: {fastest:.2} GB/s at best");
            single_nic = fastest <= cap;
            let floored = own_floors || standard.floors.get(metrics[0], standard.profile).is_some();
            if single_nic {
                let limit = format!("eight GPUs on one adapter reach at most {}", figure(cap));
                found.add(standard.finding(Code::DEEPEP_SINGLE_NIC, format!("{reading}; {limit}")));
            } else if !floored && fastest < 0.75 * USUAL {
                let evidence = format!(
                    "{reading}: slow for 400 Gb/s adapters, which give {USUAL} or more, \
                     though more than one of them could carry"
                );
                found.add(standard.finding(Code::DEEPEP_BELOW_USUAL, evidence));
            }
        }
        for phase in self.phases_shown() {
            let (metric, bandwidth) = (metrics[phase], self.best[phase]);
            let ranks = (kind == Kind::Internode && two_nodes).then_some(2 * NODE_GPUS);
            let settings = Conditions { ranks, ..Conditions::default() };
            let measurement = Measurement {
                detail: Some(Detail::Printed { bandwidth, nvlink: self.best_nvlink[phase].seen() }),
                ..Measurement::new(metric, standard.subject.clone(), settings, bandwidth.stat())
            };
            judge_speed(measurement, (unusual, single_nic), standard, found);
            judge_evenness(metric.label(), bandwidth, standard, found);
        }
    }
}
