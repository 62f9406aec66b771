//! Scores each tested path for the locator, and puts its conclusions into words.

use std::collections::BTreeMap;

use super::{
    Settings,
    fabric::Member,
    locate::{Fault, Locator, Trial},
    pairing::Pair,
};
use crate::{
    bench::{
        messages::{Failure, FailureKind, Outcome},
        pattern::Faults,
        rdma::{Address, CounterChange, Latency, Memory, PING_BYTES, Registration, Written},
        stat::{Stat, quantile, sorted},
    },
    profiles::Floor,
    validate::{
        Code, Conditions, Detail, Finding, Measurement, Subject, Validation, figure, metric::Metric,
    },
};

/// Published floors are 90% to 96% of line rate.
const SHARE_OF_LINE_RATE: f64 = 0.9;
/// Routes of different lengths stay within this multiple of the median.
const LATENCY_MULTIPLE: f64 = 3.0;
const EXAMPLES: usize = 3;

/// Arrays have an entry for each end.
#[derive(Clone, Debug, Default)]
pub struct PathReadings {
    pub ends: Pair,
    pub addresses: Option<[Address; 2]>,
    /// A fault of that end alone.
    pub unusable: [Option<Failure>; 2],
    pub broken: Option<Failure>,
    pub gpu_memory: [Option<Outcome<Option<Registration>>>; 2],
    pub writes: Vec<WriteReading>,
    pub latencies: Vec<(Memory, Latency)>,
    pub counters: [Vec<CounterChange>; 2],
}

#[derive(Clone, Debug)]
pub struct WriteReading {
    pub memory: Memory,
    pub sender: usize,
    pub written: Written,
    pub faults: Faults,
}

impl PathReadings {
    pub fn new(ends: Pair) -> Self {
        Self { ends, ..Self::default() }
    }
}

/// What is kept of a path to explain a finding.
struct Tested {
    trial: Trial,
    addresses: Option<[Address; 2]>,
    /// Its figure with the lowest score, or why it has none.
    worst: Result<Measurement, String>,
}

pub struct Judge<'a> {
    members: &'a [Member<'a>],
    settings: &'a Settings,
    locator: Locator,
    tested: Vec<Tested>,
    /// By port and counter.
    rises: BTreeMap<(usize, String), Option<u64>>,
    found: Validation,
}

impl<'a> Judge<'a> {
    pub fn new(members: &'a [Member<'a>], settings: &'a Settings) -> Self {
        let seats = members.iter().map(|member| member.seat).collect();
        let locator = Locator::new(seats, settings.tolerance.0, settings.all_pairs);
        let (tested, rises, found) = Default::default();
        Self { members, settings, locator, tested, rises, found }
    }

    pub fn next_round(&mut self) -> Vec<Pair> {
        self.locator.next_round()
    }

    pub fn record(&mut self, path: PathReadings) {
        let ports = [path.ends.0, path.ends.1];
        for (side, port) in ports.into_iter().enumerate() {
            let subject = &self.members[port].subject;
            if let Some(failure) = &path.unusable[side] {
                self.locator.withdraw(port);
                self.found.add(Finding::of_failure(subject.clone(), "RDMA", failure));
            }
            if let Some(Err(failure)) = &path.gpu_memory[side] {
                self.found.add(match failure.kind {
                    FailureKind::Unsupported => {
                        Finding::new(Code::RDMA_NO_GPU_DIRECT, subject.clone(), &failure.error)
                    }
                    _ => Finding::of_failure(subject.clone(), "RDMA from GPU memory", failure),
                });
            }
        }
        if path.unusable != [None, None] {
            return;
        }

        let measurements = self.measurements(&path);
        let mut broken = path.broken.as_ref().map(|failure| failure.error.to_string());
        for (write, measurement) in path.writes.iter().zip(&measurements) {
            let wrong =
                Finding::of_faults(&measurement.subject, &measurement.label(), write.faults);
            broken = broken.or(wrong.as_ref().map(|_| "wrong data".to_owned()));
            self.found.findings.extend(wrong);
        }
        // The bandwidth from the memory that jobs use sets the score. The rest can only fail it.
        let main = path.writes.iter().map(|write| write.memory).min();
        let scored = measurements.iter().filter_map(|measurement| {
            let is_main =
                measurement.settings.memory == main && !measurement.metric.lower_is_better();
            Some((measurement.score().filter(|score| is_main || *score < 1.0)?, measurement))
        });
        let (score, worst) = match (broken, scored.min_by(|a, b| a.0.total_cmp(&b.0))) {
            (None, Some((score, worst))) if main.is_some() => (score, Ok(worst.clone())),
            (reason, _) => (0.0, Err(reason.unwrap_or_else(|| "nothing was written".to_owned()))),
        };
        for (port, changes) in ports.into_iter().zip(path.counters) {
            // A good port retransmits to a bad peer, so loss counts only where the path passed.
            for CounterChange { name, rise } in changes {
                if score >= 1.0 || is_link_error(&name) {
                    let total = self.rises.entry((port, name)).or_default();
                    *total = rise.map(|rise| rise.saturating_add(total.unwrap_or(0))).or(*total);
                }
            }
        }
        let trial = Trial { ends: path.ends, score };
        self.locator.record(trial);
        self.tested.push(Tested { trial, addresses: path.addresses, worst });
        self.found.measurements.extend(measurements);
    }

    /// The writes first, in their order.
    fn measurements(&self, path: &PathReadings) -> Vec<Measurement> {
        let ends = [&self.members[path.ends.0], &self.members[path.ends.1]];
        let measurement = |metric, memory, sender: usize, stat, settings| {
            let subject =
                Subject::pair(ends[sender].subject.clone(), ends[1 - sender].subject.clone());
            let loopback = path.ends.0 == path.ends.1;
            let settings = Conditions { memory: Some(memory), loopback, ..settings };
            let floor = self.settings.floors.get(metric, ends[sender].profile);
            Measurement { floor, ..Measurement::new(metric, subject, settings, stat) }
        };
        let from_gpu = path.writes.iter().any(|write| write.memory == Memory::Gpu);
        let shape = self.settings.shape();
        let writes = path.writes.iter().map(|WriteReading { memory, sender, written, faults }| {
            let (metric, registration) = match memory {
                Memory::Gpu => (
                    Metric::RdmaWriteGpu,
                    path.gpu_memory[*sender].clone().and_then(Result::ok).flatten(),
                ),
                Memory::Host => (Metric::RdmaWriteHost, None),
            };
            let settings = Conditions {
                bytes: Some(shape.message_bytes),
                queue_pairs: Some(shape.queue_pairs),
                depth: Some(shape.depth),
                ..Conditions::default()
            };
            let mut write = measurement(metric, *memory, *sender, written.gbps, settings);
            // All rails at once can outrun a healthy host's memory, so it has a floor only by itself.
            if write.floor.is_none() && (*memory == Memory::Gpu || !from_gpu) {
                let value = SHARE_OF_LINE_RATE * self.line_rate(path.ends);
                let source = format!("{:.0}% of line rate", SHARE_OF_LINE_RATE * 100.0);
                write.floor = Some(Floor { value, source });
            }
            let detail =
                Detail::RdmaWrite { in_flight: written.shape, registration, wrong: faults.count };
            Measurement { detail: Some(detail), ..write }
        });
        let latencies = path.latencies.iter().flat_map(|(memory, Latency { p50, p99 })| {
            let p99 = Stat { median: *p99, ..*p50 };
            [(Metric::RdmaLatencyP50, *p50), (Metric::RdmaLatencyP99, p99)].map(|(metric, stat)| {
                let settings = Conditions { bytes: Some(PING_BYTES), ..Conditions::default() };
                measurement(metric, *memory, 0, stat, settings)
            })
        });
        writes.chain(latencies).collect()
    }

    fn line_rate(&self, (a, b): Pair) -> f64 {
        self.members[a].line_rate.min(self.members[b].line_rate)
    }

    pub fn conclude(mut self) -> Validation {
        let faults = self.locator.conclude();
        let findings: Vec<_> = faults.into_iter().map(|fault| self.describe(fault)).collect();
        self.found.findings.extend(findings);
        for ((port, name), rise) in &self.rises {
            let subject = self.members[*port].subject.clone();
            self.found.findings.push(judge_counter(subject, name, *rise));
        }
        self.found.findings.extend(slow_pings(&self.found.measurements));
        self.found
    }

    fn describe(&self, fault: Fault) -> Finding {
        let port_subject = |port: usize| self.members[port].subject.clone();
        match fault {
            Fault::Port { port, trials } => {
                let best = self.by_score(&trials).last().copied().unwrap_or_default();
                let peers = trials.iter().take(EXAMPLES).map(|&trial| {
                    match self.tested[trial].trial.ends {
                        (a, b) if a == b => "itself in loopback".to_owned(),
                        (a, b) => port_subject(if a == port { b } else { a }).to_string(),
                    }
                });
                let peers = Vec::from_iter(peers).join(" and ");
                let dead = self.tested[best].worst.is_err();
                let code = if dead { Code::RDMA_PORT_DEAD } else { Code::RDMA_PORT_SLOW };
                Finding::new(code, port_subject(port), self.result(best, &format!(" with {peers}")))
            }
            Fault::Pair { trial } => {
                Finding::new(Code::RDMA_PAIR_BAD, self.path(trial), self.result(trial, ""))
                    .fix(format!("test again with a third host, or {}", self.confirmation(trial)))
            }
            Fault::Paths { trials, uncleared } => {
                let mut evidence = self.summary(&trials);
                if !uncleared.is_empty() {
                    let ports: Vec<_> =
                        uncleared.iter().map(|&port| port_subject(port).to_string()).collect();
                    evidence += &format!("; as slow, and not cleared: {}", ports.join(", "));
                }
                let paths =
                    self.by_score(&trials).into_iter().map(|trial| self.path(trial)).collect();
                Finding::new(Code::RDMA_PATHS_SLOW, Subject::Paths { paths }, evidence)
            }
            Fault::Rail { rail, trials } => {
                let member = self.members.iter().find(|member| member.seat.rail == rail);
                let port = member.map(|member| member.port.name()).unwrap_or_default();
                Finding::new(
                    Code::RDMA_RAIL_SLOW,
                    Subject::Rail { rail, port },
                    self.summary(&trials),
                )
            }
            Fault::Fleet { trials } => {
                Finding::new(Code::RDMA_FLEET_SLOW, Subject::Fleet, self.summary(&trials))
                    .fix(self.confirmation(self.typical(&trials)))
            }
            Fault::Untested { port } => {
                Finding::new(Code::RDMA_NO_PEER, port_subject(port), "no traffic crossed its link")
            }
        }
    }

    fn path(&self, trial: usize) -> Subject {
        let (a, b) = self.tested[trial].trial.ends;
        Subject::pair(self.members[a].subject.clone(), self.members[b].subject.clone())
    }

    fn by_score(&self, trials: &[usize]) -> Vec<usize> {
        let mut trials = trials.to_vec();
        trials.sort_by(|a, b| self.tested[*a].trial.score.total_cmp(&self.tested[*b].trial.score));
        trials
    }

    fn typical(&self, trials: &[usize]) -> usize {
        self.by_score(trials).get(trials.len() / 2).copied().unwrap_or_default()
    }

    fn summary(&self, trials: &[usize]) -> String {
        let typical = self.typical(trials);
        let result = self.result(typical, &format!(" from {}", self.path(typical)));
        match trials.len() {
            1 => self.result(typical, ""),
            count => format!("{count} tests missed, typically with {result}"),
        }
    }

    /// `196 of 400 Gb/s`, then `place`, then what was expected.
    fn result(&self, trial: usize, place: &str) -> String {
        let Tested { trial: Trial { ends, .. }, worst, .. } = &self.tested[trial];
        let worst = match worst {
            Ok(worst) => worst,
            Err(reason) => return format!("{reason}{place}"),
        };
        let value = match figure(worst.stat.median) {
            value if worst.metric.lower_is_better() => format!("{value} µs"),
            value => format!("{value} of {} Gb/s", figure(self.line_rate(*ends))),
        };
        let reason = worst.limit().filter(|_| worst.misses_floor()).unwrap_or_else(|| {
            format!("that is over {:.0}% behind the fleet", self.settings.tolerance.0 * 100.0)
        });
        format!("{value}{place} ({}); {reason}", worst.label())
    }

    /// The perftest commands that repeat a trial.
    fn confirmation(&self, trial: usize) -> String {
        let Tested { trial: Trial { ends, .. }, addresses, worst } = &self.tested[trial];
        let (shape, route) = (self.settings.shape(), self.settings.route());
        let from_gpu = worst.as_ref().is_ok_and(|worst| worst.settings.memory == Some(Memory::Gpu));
        let [(client, on_client), (server, on_server)] =
            [(0, ends.0), (1, ends.1)].map(|(side, port)| {
                let Member { port, gpu, subject, .. } = &self.members[port];
                let mut command = format!(
                    "ib_write_bw -d {} -i {} -s {} -q {} -t {} -D 10 -F --report_gbits",
                    port.device, port.port, shape.message_bytes, shape.queue_pairs, shape.depth
                );
                command += &match addresses.map(|addresses| addresses[side]) {
                    Some(Address { lid: Some(_), pkey_index, .. }) => {
                        format!(" --pkey_index={pkey_index}")
                    }
                    Some(Address { gid_index, .. }) => {
                        format!(" -x {gid_index} --tclass={}", route.traffic_class)
                    }
                    None => String::new(),
                };
                if route.service_level != 0 {
                    command += &format!(" -S {}", route.service_level);
                }
                if let Some(gpu) = gpu.filter(|_| from_gpu) {
                    command += &format!(" --use_cuda_bus_id={gpu}");
                }
                (subject.host_name().unwrap_or_default(), command)
            });
        format!(
            "confirm it with `{on_server}` on {server}, then `{on_client} {server}` on {client}"
        )
    }
}

/// A counter with no `rise` has stopped at its maximum.
pub fn judge_counter(subject: Subject, name: &str, rise: Option<u64>) -> Finding {
    let Some(rise) = rise else {
        return Finding::new(Code::RDMA_COUNTERS, subject, format!("{name} is at its maximum"));
    };
    // One symbol error in a short test may be within the allowed 120 an hour.
    let fatal = is_link_error(name) && (rise > 1 || name != "symbol_error");
    let code = if fatal { Code::RDMA_LINK_ERRORS } else { Code::RDMA_COUNTERS };
    Finding::new(code, subject, format!("{name} rose by {rise} during the test"))
}

fn is_link_error(counter: &str) -> bool {
    let fatal = [
        "link_downed",
        "symbol_error",
        "local_link_integrity_errors",
        "excessive_buffer_overrun_errors",
    ];
    fatal.contains(&counter)
}

fn slow_pings(measurements: &[Measurement]) -> Vec<Finding> {
    let pings = measurements.iter().filter(|ping| {
        let settings = &ping.settings;
        ping.metric == Metric::RdmaLatencyP50
            && settings.memory == Some(Memory::Host)
            && !settings.loopback
    });
    let median = quantile(&sorted(pings.clone().map(|ping| ping.stat.median)), 0.5);
    let slow = pings.filter(|ping| ping.stat.median > LATENCY_MULTIPLE * median);
    slow.map(|ping| {
        let (own, median) = (figure(ping.stat.median), figure(median));
        let evidence = format!("{own} µs; the fleet's median is {median}");
        Finding::new(Code::RDMA_LATENCY_HIGH, ping.subject.clone(), evidence)
    })
    .collect()
}
