//! Scores each tested path for the locator, and puts its conclusions into words.

use fabprov_fleet::profiles::Floor;
use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::rdma::{
    Address, Changes, Latency, Memory, PING_BYTES, Registration, Written,
};
use fabprov_model::bench::{Failure, FailureKind, Outcome};
use fabprov_model::stat::Stat;

use super::counters::Tally;
use super::fabric::Member;
use super::locate::{Fault, Locator, Trial};
use super::pairing::Pair;
use super::{Settings, stragglers};
use crate::metric::Metric;
use crate::{Code, Conditions, Detail, Finding, Measurement, Subject, Validation, figure};

/// Published floors are 90% to 96% of line rate.
const SHARE_OF_LINE_RATE: f64 = 0.9;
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
    pub counters: [Changes; 2],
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
    /// Its speed from host memory, where that was clearly better than from GPU memory.
    better_from_host: Option<f64>,
}

pub struct Judge<'a> {
    members: &'a [Member<'a>],
    settings: &'a Settings,
    locator: Locator,
    tested: Vec<Tested>,
    counters: Tally,
    found: Validation,
}

impl<'a> Judge<'a> {
    pub fn new(members: &'a [Member<'a>], settings: &'a Settings) -> Self {
        let seats = members.iter().map(|member| member.seat).collect();
        let locator = Locator::new(seats, settings.tolerance.0, settings.all_pairs);
        let (tested, counters, found) = Default::default();
        Self { members, settings, locator, tested, counters, found }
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
        let better_from_host = self.better_from_host(&path, &worst);
        for (port, changes) in ports.into_iter().zip(path.counters) {
            self.counters.add(&self.members[port].subject, changes, score >= 1.0);
        }
        let trial = Trial { ends: path.ends, score };
        self.locator.record(trial);
        self.tested.push(Tested { trial, addresses: path.addresses, worst, better_from_host });
        self.found.measurements.extend(measurements);
    }

    fn better_from_host(
        &self,
        path: &PathReadings,
        worst: &Result<Measurement, String>,
    ) -> Option<f64> {
        let from_gpu = match worst {
            Ok(worst) if worst.metric == Metric::RdmaWriteGpu => worst.stat.median,
            Err(_) if path.gpu_memory.iter().all(|end| matches!(end, Some(Ok(_)))) => 0.0,
            _ => return None,
        };
        let sound = |write: &&WriteReading| write.memory == Memory::Host && write.faults.count == 0;
        let [there, back] = Vec::from_iter(path.writes.iter().filter(sound))[..] else {
            return None;
        };
        let from_host = there.written.gbps.median.min(back.written.gbps.median);
        (from_gpu < from_host * (1.0 - self.settings.tolerance.0)).then_some(from_host)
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
        // A slow link is slow from host memory too, and needs no second finding.
        if faults.is_empty() {
            self.found.findings.extend(stragglers::slow_host_memory(&self.found.measurements));
        }
        let findings: Vec<_> = faults.into_iter().map(|fault| self.describe(fault)).collect();
        self.found.findings.extend(findings);
        self.found.findings.extend(self.counters.findings());
        self.found.findings.extend(stragglers::slow_pings(&self.found.measurements));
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
                let evidence = self.result(best, &format!(" with {peers}"));
                self.blame_gpu_path(best, Finding::new(code, port_subject(port), evidence))
            }
            Fault::Pair { trial } => {
                let fix = format!("test again with a third host, or {}", self.confirmation(trial));
                Finding::new(Code::RDMA_PAIR_BAD, self.path(trial), self.result(trial, "")).fix(fix)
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
                let rail = Subject::Rail { rail, port };
                let finding = Finding::new(Code::RDMA_RAIL_SLOW, rail, self.summary(&trials));
                self.blame_gpu_path(self.typical(&trials), finding)
            }
            Fault::Fleet { trials } => {
                let typical = self.typical(&trials);
                let finding =
                    Finding::new(Code::RDMA_FLEET_SLOW, Subject::Fleet, self.summary(&trials));
                self.blame_gpu_path(typical, finding.fix(self.confirmation(typical)))
            }
            Fault::Untested { port } => {
                Finding::new(Code::RDMA_NO_PEER, port_subject(port), "no traffic crossed its link")
            }
        }
    }

    /// A link that carries more from host memory is not what limits the GPU.
    fn blame_gpu_path(&self, trial: usize, finding: Finding) -> Finding {
        let Some(from_host) = self.tested[trial].better_from_host else { return finding };
        finding
            .cause(format!(
                "the PCIe path between GPU and adapter, as host memory gives {} Gb/s: ACS is on, \
                 ATS is off in a VM, or the adapter is another GPU's",
                figure(from_host)
            ))
            .fix(format!(
                "check `hcas` against `nvidia-smi topo -m`; turn ACS off, or in a VM ask the \
                 provider for ATS; {}",
                self.confirmation(trial)
            ))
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
            1 => result,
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
        let Tested { trial: Trial { ends, .. }, addresses, worst, better_from_host } =
            &self.tested[trial];
        let shape = self.settings.shape();
        let from_gpu = better_from_host.is_some()
            || worst.as_ref().is_ok_and(|worst| worst.settings.memory == Some(Memory::Gpu));
        let [(client, on_client), (server, on_server)] =
            [(0, ends.0), (1, ends.1)].map(|(side, port)| {
                let Member { port, gpu, subject, profile, .. } = &self.members[port];
                let route = self.settings.route(*profile);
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
