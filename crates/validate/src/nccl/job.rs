//! One NCCL job: a worker for each rank, taken through every size in step.

use std::collections::BTreeMap;

use fabprov_host::facts::rails::Source;
use fabprov_model::bench::nccl::{
    Collective, Join, LOG_FILE, Network, NewGroup, OpenRank, Operation, ReadNetwork, Timed,
};
use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::{Command, Failure, FailureKind, Launch, Library};
use fabprov_model::stat::Stat;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::{conditions, floor};
use crate::metric::Metric;
use crate::worker::Worker;
use crate::{Code, Context, Detail, Finding, Measurement, Subject, Target, Validation, size};

/// Sizes rise fourfold, and from 1 GiB, less what rounding to the ranks takes, they fill the links.
const LARGE_BYTES: usize = 1 << 29;
const SMALLEST_BYTES: usize = 1024;
const SHARED_GPU_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// Two ranks take turns on one GPU, as if they were two hosts joined by loopback.
    SharedGpu,
    OneNode,
    AllNodes,
}

pub struct Job<'a> {
    pub context: &'a Context<'a>,
    pub hosts: &'a [&'a Target],
    pub placement: Placement,
    pub ring: bool,
}

#[derive(Default)]
pub struct JobResult {
    pub finished: bool,
    pub gpu_model: u16,
    pub found: Validation,
    /// The figures to judge: only large messages show a link's speed.
    pub largest: Vec<Measurement>,
}

struct Rank<'a> {
    host: &'a Target,
    gpu: usize,
    worker: Worker<'a>,
}

impl Rank<'_> {
    fn subject(&self) -> Subject {
        Subject::gpu(&self.host.name, self.gpu)
    }

    fn finding(&self, check: &str, failure: &Failure) -> Finding {
        let subject = match failure.kind {
            FailureKind::MissingLibrary | FailureKind::Unreachable => {
                Subject::host(&self.host.name)
            }
            _ => self.subject(),
        };
        Finding::of_failure(subject, check, failure)
    }
}

impl<'a> Job<'a> {
    pub async fn run(&self, operations: &[(Operation, Metric)]) -> JobResult {
        let deadline = self.context.settings.suites.nccl.deadline.0;
        let mut ranks = Vec::new();
        for &host in self.hosts {
            let shared = self.placement == Placement::SharedGpu;
            for gpu in if shared { vec![0, 0] } else { (0..host.facts.gpus.len()).collect() } {
                let worker = Worker::launched(host, self.launch(host, ranks.len()), deadline);
                ranks.push(Rank { host, gpu, worker });
            }
        }
        let gpu_model = ranks.first().map_or(0, |rank| rank.host.facts.gpus[0].device_id);
        let mut result = JobResult { gpu_model, ..JobResult::default() };
        match self.measure(&ranks, operations, &mut result).await {
            Ok(()) => result.finished = true,
            Err(findings) => result.found.findings.extend(findings),
        }
        Worker::stop_all(ranks.iter().map(|rank| &rank.worker)).await;
        result
    }

    fn launch(&self, host: &Target, rank: usize) -> Launch {
        let mut env = self.context.settings.suites.nccl.env.clone();
        let mut set = |name: &str, value: &str| env.insert(name.to_owned(), value.to_owned());
        set("NCCL_DEBUG", "INFO");
        set("NCCL_DEBUG_SUBSYS", "INIT,NET");
        set("NCCL_DEBUG_FILE", LOG_FILE);
        if self.ring {
            set("NCCL_ALGO", "Ring");
        }
        if self.placement != Placement::AllNodes {
            set("NCCL_SOCKET_IFNAME", "lo");
        }
        if self.placement == Placement::SharedGpu {
            set("NCCL_HOSTID", &format!("fabprov-{rank}"));
            set("NCCL_NET", "Socket");
        }
        let profile = self.context.profile(host);
        let mut default_env = profile.map(|it| it.nccl_env.clone()).unwrap_or_default();
        if !host.facts.hcas.is_empty() {
            // Without the `=`, mlx5_1 would match mlx5_10 too.
            default_env.insert("NCCL_IB_HCA".to_owned(), format!("={}", host.facts.hcas.join(",")));
        }
        let topology = match &host.facts.hcas_source {
            Some(Source::TopologyFile(path)) => Some(path.display().to_string()),
            _ => profile.and_then(|profile| profile.nccl_topology.clone()),
        };
        default_env.extend(topology.map(|path| ("NCCL_TOPO_FILE".to_owned(), path)));
        Launch { libraries: vec![Library::Cuda, Library::Nccl], python: None, env, default_env }
    }

    async fn measure(
        &self,
        ranks: &[Rank<'a>],
        operations: &[(Operation, Metric)],
        result: &mut JobResult,
    ) -> Result<(), Vec<Finding>> {
        let (max_bytes, nccl_version) = self.start(ranks).await?;
        for &(operation, metric) in operations {
            self.announce(metric.label());
            let mut largest = None;
            for bytes in sizes(operation, max_bytes, ranks.len()) {
                let check = format!("{} at {}", metric.label(), size(bytes));
                let command = Collective { operation, bytes, seed: fastrand::u64(..) };
                let timed = self.on_each(ranks, &check, |_| command.clone()).await?;
                let mut faults = Faults::default();
                timed.iter().for_each(|timed| faults += timed.faults);
                result.found.findings.extend(Finding::of_faults(&self.subject(), &check, faults));

                let bus_bytes = bytes as f64 * operation.bus_factor(ranks.len());
                let stat = Stat::of(mean_seconds(&timed).map(|seconds| bus_bytes / seconds / 1e9))
                    .map_err(|error| {
                        vec![Finding::of_failure(self.subject(), &check, &error.into())]
                    })?;
                let seconds = bus_bytes / stat.median / 1e9;
                let detail = Some(Detail::Collective {
                    microseconds: seconds * 1e6,
                    algbw: bytes as f64 / seconds / 1e9,
                    wrong: faults.count,
                    nccl_version,
                });
                let settings = conditions(bytes, ranks.len(), self.placement);
                let row = Measurement {
                    detail,
                    ..Measurement::new(metric, self.subject(), settings, stat)
                };
                let is_last = row.ends_sweep();
                result.found.measurements.extend(largest.replace(row));
                if is_last {
                    break;
                }
            }
            if let Some(row) = largest.as_mut().filter(|_| self.placement != Placement::SharedGpu) {
                let fills_links = row.ends_sweep() || row.settings.bytes > Some(LARGE_BYTES);
                row.floor = floor::of_job(self.context, self.hosts, metric, fills_links);
                result.largest.push(row.clone());
            }
            result.found.measurements.extend(largest);
        }
        if self.placement == Placement::AllNodes {
            let networks = self.on_each(ranks, "NCCL's log", |_| ReadNetwork).await?;
            for (rank, network) in ranks.iter().zip(networks) {
                let (code, evidence) = match network {
                    Network::Sockets => {
                        (Code::NCCL_SOCKETS, "NCCL's log shows NET/Socket between nodes")
                    }
                    Network::Unknown => (Code::UNSUPPORTED, "NCCL's log does not name its network"),
                    Network::Other => continue,
                };
                result.found.add(Finding::new(code, Subject::host(&rank.host.name), evidence));
            }
        }
        Ok(())
    }

    /// Gives the largest size that every rank has room for, and NCCL's version.
    async fn start(&self, ranks: &[Rank<'a>]) -> Result<(usize, i32), Vec<Finding>> {
        const CHECK: &str = "starting NCCL";
        self.announce(CHECK);
        // No rank waits for another yet, so every one that can't start is heard.
        let opened = join_all(ranks.iter().map(|rank| async {
            let (pci, force) = (rank.host.facts.gpus[rank.gpu].pci.clone(), self.context.force);
            // The rank that shares the GPU is no stranger, and the host was idle a moment ago.
            let force = force || self.placement == Placement::SharedGpu;
            rank.worker.run(OpenRank { pci, force }).await.map_err(|why| rank.finding(CHECK, &why))
        }))
        .await;
        let refusals: Vec<_> = opened.iter().filter_map(|opened| opened.clone().err()).collect();
        let (Some(Ok(first)), true) = (opened.first(), refusals.is_empty()) else {
            return Err(refusals);
        };
        let room = opened.iter().flatten().map(|opened| opened.free_bytes / 3).min().unwrap_or(0);
        let wanted = match self.placement {
            Placement::SharedGpu => SHARED_GPU_BYTES,
            _ => self.context.settings.suites.nccl.max_bytes.0,
        };
        let max_bytes = wanted.min(1 << room.max(SHARED_GPU_BYTES).ilog2());
        let ids = self.on_each(&ranks[..1], CHECK, |_| NewGroup).await?;
        let join = |rank| Join { id: ids[0].clone(), rank, ranks: ranks.len(), max_bytes };
        self.on_each(ranks, CHECK, join).await?;
        Ok((max_bytes, first.version))
    }

    /// Ends at the first failure: the other ranks would wait for the failed one until their deadline.
    async fn on_each<C: Command>(
        &self,
        ranks: &[Rank<'a>],
        check: &str,
        command: impl Fn(usize) -> C,
    ) -> Result<Vec<C::Answer>, Vec<Finding>> {
        let calls = ranks.iter().enumerate().map(|(index, rank)| {
            let command = command(index);
            async move { (index, rank.worker.run(command).await) }
        });
        let (mut calls, mut answers) = (FuturesUnordered::from_iter(calls), BTreeMap::new());
        while let Some((index, outcome)) = calls.next().await {
            let failure = match outcome {
                Ok(answer) => {
                    answers.insert(index, answer);
                    continue;
                }
                Err(failure) => failure,
            };
            // All ranks hang together, so the first to say so is not to blame.
            return Err(vec![match failure.kind {
                FailureKind::Hung => Finding::of_failure(self.subject(), check, &failure)
                    .fix("run the gpu and rdma suites, and check that the hosts reach each other over TCP"),
                _ => ranks[index].finding(check, &failure),
            }]);
        }
        Ok(answers.into_values().collect())
    }

    fn subject(&self) -> Subject {
        match self.hosts {
            [host] => Subject::host(&host.name),
            _ => Subject::Fleet,
        }
    }

    fn announce(&self, stage: &str) {
        self.hosts.iter().for_each(|host| self.context.progress(host, stage));
    }
}

/// Rising fourfold to `max_bytes`.
fn sizes(operation: Operation, max_bytes: usize, ranks: usize) -> Vec<usize> {
    let falling = std::iter::successors(Some(max_bytes), |bytes| Some(bytes / 4));
    let falling = falling.take_while(|bytes| *bytes >= SMALLEST_BYTES);
    let mut sizes: Vec<_> = falling.map(|bytes| operation.size(bytes, ranks)).collect();
    sizes.retain(|bytes| *bytes > 0);
    sizes.reverse();
    sizes
}

/// For each batch, the mean over the ranks, which is the time that nccl-tests reports.
fn mean_seconds(ranks: &[Timed]) -> impl Iterator<Item = f64> {
    let batches = ranks.iter().map(|rank| rank.seconds.len()).min().unwrap_or(0);
    (0..batches)
        .map(|batch| ranks.iter().map(|rank| rank.seconds[batch]).sum::<f64>() / ranks.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_end_at_the_largest_and_give_every_rank_a_share() {
        assert_eq!(sizes(Operation::AllReduce, 1 << 16, 8), [1024, 4096, 16384, 65536]);
        assert_eq!(sizes(Operation::AllToAll, 1 << 16, 1000), [16000, 64000]);
    }
}
