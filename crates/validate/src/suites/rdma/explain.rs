//! Puts the locator's conclusions into words.

use fabprov_model::bench::rdma::{Address, Memory, Registration};

use super::members::Member;
use super::score::{Tested, line_rate};
use super::settings::Settings;
use crate::locate::{Fault, Trial};
use crate::results::{Code, Finding, Subject, figure, scaled};

const EXAMPLES: usize = 3;

pub struct Evidence<'a> {
    pub members: &'a [Member<'a>],
    pub settings: &'a Settings,
    /// In the order of the locator's trials.
    pub tested: &'a [Tested],
}

impl Evidence<'_> {
    pub fn describe(&self, fault: &Fault) -> Finding {
        let port_subject = |port: usize| self.members[port].subject.clone();
        match fault.clone() {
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
                let is_whole_rail = self
                    .members
                    .iter()
                    .all(|it| Some(it.rail) != member.map(|it| it.rail) || it.seat.rail == rail);
                let (whole, evidence) = (
                    Subject::Rail { rail: member.map_or(rail, |it| it.rail), port },
                    self.summary(&trials),
                );
                let finding = match member.and_then(|member| member.leaf.clone()) {
                    Some(switch) if !is_whole_rail => {
                        Finding::new(Code::LEAF_SLOW, Subject::Switch { switch }, evidence)
                    }
                    Some(switch) => Finding::new(Code::RDMA_RAIL_SLOW, whole, evidence)
                        .fix(format!("have {switch} checked")),
                    None => Finding::new(Code::RDMA_RAIL_SLOW, whole, evidence),
                };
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
            _ if worst.stat.median < 1.0 => {
                let (scale, unit) = scaled(worst.stat.median, "Gb/s");
                format!("{} {unit}", figure(worst.stat.median * scale))
            }
            value => format!("{value} of {} Gb/s", figure(line_rate(self.members, *ends))),
        };
        let limit = worst.limit().filter(|_| worst.misses_floor());
        let reason = limit.map(|limit| limit + &worst.closeness()).unwrap_or_else(|| {
            format!("that is over {:.0}% behind the fleet", self.settings.tolerance.0 * 100.0)
        });
        format!("{value}{place} ({}); {reason}", worst.label())
    }

    /// The perftest commands that repeat a trial.
    fn confirmation(&self, trial: usize) -> String {
        let Tested { trial: Trial { ends, .. }, addresses, worst, better_from_host, registrations } =
            &self.tested[trial];
        let shape = self.settings.shape();
        let from_gpu = better_from_host.is_some()
            || worst.as_ref().is_ok_and(|worst| worst.settings.memory == Some(Memory::Gpu));
        let [(client, on_client), (server, on_server)] =
            [(0, ends.0), (1, ends.1)].map(|(side, port)| {
                let Member { port, gpu, subject, node, .. } = &self.members[port];
                let route = self.settings.route(node);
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
                    command += &match registrations[side] {
                        Some(Registration::DmaBuf) => format!(" --use_cuda_bus_id={gpu} --use_cuda_dmabuf"),
                        Some(Registration::DataDirect) => {
                            " --use_cuda_bus_id=ITS_GPU_IN_rdma_topo --use_cuda_dmabuf --use_data_direct".into()
                        }
                        _ => format!(" --use_cuda_bus_id={gpu}"),
                    };
                }
                (subject.host_name().unwrap_or_default(), command)
            });
        format!(
            "confirm it with `{on_server}` on {server}, then `{on_client} {server}` on {client}"
        )
    }
}
