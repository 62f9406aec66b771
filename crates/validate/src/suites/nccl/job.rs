//! One NCCL job: a worker for each rank, taken through every size in step.

use std::collections::BTreeMap;

use fabprov_model::bench::nccl::{
    Collective, Join, LOG_FILE, NewGroup, OpenRank, Operation, ReadNetwork, Timed,
};
use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::{Command, FailureKind, Launch, Library};
use fabprov_model::stat::Stat;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::plan::{Placement, Plan, Sweep};
use super::readings::{JobReadings, Row, Stop};
use super::settings::Settings;
use crate::remote::worker::Worker;
use crate::results::size;
use crate::speed::TRIES_NEAR_A_FLOOR;
use crate::suite::Context;
use crate::topology::Node;

const SMALLEST_BYTES: usize = 1024;
const SHARED_GPU_BYTES: usize = 64 << 20;

pub struct Job<'a> {
    context: &'a Context<'a>,
    settings: &'a Settings,
    plan: &'a Plan<'a>,
    /// Each with its host and its GPU.
    ranks: Vec<((usize, usize), Worker<'a>)>,
}

impl<'a> Job<'a> {
    pub async fn run(
        context: &'a Context<'a>,
        settings: &'a Settings,
        plan: &'a Plan<'a>,
        read: &mut JobReadings,
    ) {
        let ranks = plan.ranks().into_iter().enumerate().map(|(rank, (host, gpu))| {
            let launch = launch(settings, plan, context.scene.nodes[host], rank);
            ((host, gpu), Worker::launched(context.targets[host], launch, settings.deadline.0))
        });
        let job = Self { context, settings, plan, ranks: ranks.collect() };
        match job.measure(read).await {
            Ok(()) => read.is_finished = true,
            Err(stops) => read.stops = stops,
        }
        Worker::stop_all(job.ranks.iter().map(|(_, worker)| worker)).await;
    }

    async fn measure(&self, read: &mut JobReadings) -> Result<(), Vec<Stop>> {
        let max_bytes;
        (max_bytes, read.nccl_version) = self.start().await?;
        for &sweep in &self.plan.sweeps {
            self.announce(sweep.metric.label());
            for bytes in sizes(sweep.operation, max_bytes, self.ranks.len()) {
                let row = self.time(sweep, bytes).await?;
                let is_last = self.plan.measurement(sweep.metric, &row, 0).ends_sweep();
                read.rows.push(row);
                if is_last {
                    break;
                }
            }
            if let Some(last) = read.rows.last_mut().filter(|row| row.operation == sweep.operation)
            {
                self.repeat_if_near_its_floor(sweep, last).await?;
            }
            read.swept.push(sweep.operation);
        }
        if self.plan.placement == Placement::AllNodes {
            read.networks = self.on_each(self.ranks.len(), "NCCL's log", |_| ReadNetwork).await?;
        }
        Ok(())
    }

    async fn time(
        &self,
        Sweep { operation, metric, .. }: Sweep,
        bytes: usize,
    ) -> Result<Row, Vec<Stop>> {
        let stage = format!("{} at {}", metric.label(), size(bytes));
        let command = Collective { operation, bytes, seed: fastrand::u64(..) };
        let timed = self.on_each(self.ranks.len(), &stage, |_| command.clone()).await?;
        let mut faults = Faults::default();
        timed.iter().for_each(|timed| faults += timed.faults);
        let bus_bytes = bytes as f64 * operation.bus_factor(self.ranks.len());
        match Stat::of(mean_seconds(&timed).map(|seconds| bus_bytes / seconds / 1e9)) {
            Ok(busbw) => Ok(Row { operation, bytes, busbw, faults }),
            Err(error) => Err(vec![Stop { rank: None, stage, failure: error.into() }]),
        }
    }

    async fn repeat_if_near_its_floor(&self, sweep: Sweep, row: &mut Row) -> Result<(), Vec<Stop>> {
        let floor =
            self.plan.with_floor(self.plan.measurement(sweep.metric, row, 0), self.settings).floor;
        let mut tries = vec![row.busbw];
        while tries.len() < TRIES_NEAR_A_FLOOR
            && floor.as_ref().is_some_and(|it| tries[0].is_near(it.value))
        {
            let again = self.time(sweep, row.bytes).await?;
            tries.push(again.busbw);
            row.busbw = Stat::middle(&tries).unwrap_or(row.busbw);
            row.faults += again.faults;
        }
        Ok(())
    }

    /// Gives the largest size that every rank has room for, and NCCL's version.
    async fn start(&self) -> Result<(usize, i32), Vec<Stop>> {
        const STAGE: &str = "starting NCCL";
        self.announce(STAGE);
        let shares_gpu = self.plan.placement == Placement::SharedGpu;
        // No rank waits for another yet, so every one that can't start is heard.
        let opened = join_all(self.ranks.iter().map(async |&((host, gpu), ref worker)| {
            let pci = self.context.scene.nodes[host].facts.gpus[gpu].pci.clone();
            // The rank that shares the GPU is no stranger, and the host was idle a moment ago.
            let opened =
                worker.run(OpenRank { pci, force: self.context.force || shares_gpu }).await;
            opened.map_err(|failure| Stop { rank: Some((host, gpu)), stage: STAGE.into(), failure })
        }))
        .await;
        let refusals: Vec<_> = opened.iter().filter_map(|opened| opened.clone().err()).collect();
        let (Some(Ok(first)), true) = (opened.first(), refusals.is_empty()) else {
            return Err(refusals);
        };
        let room = opened.iter().flatten().map(|opened| opened.free_bytes / 3).min().unwrap_or(0);
        let wanted = if shares_gpu { SHARED_GPU_BYTES } else { self.settings.max_bytes.0 };
        let max_bytes = wanted.min(1 << room.max(SHARED_GPU_BYTES).ilog2());
        let (ids, ranks) = (self.on_each(1, STAGE, |_| NewGroup).await?, self.ranks.len());
        self.on_each(ranks, STAGE, |rank| Join { id: ids[0].clone(), rank, ranks, max_bytes })
            .await?;
        Ok((max_bytes, first.version))
    }

    /// On the first `count` ranks. It ends at the first failure: the other ranks would wait for the
    /// failed one until their deadline.
    async fn on_each<C: Command>(
        &self,
        count: usize,
        stage: &str,
        command: impl Fn(usize) -> C,
    ) -> Result<Vec<C::Answer>, Vec<Stop>> {
        let calls = self.ranks[..count].iter().enumerate().map(|(index, (_, worker))| {
            let command = command(index);
            async move { (index, worker.run(command).await) }
        });
        let (mut calls, mut answers) = (FuturesUnordered::from_iter(calls), BTreeMap::new());
        while let Some((index, outcome)) = calls.next().await {
            match outcome {
                Ok(answer) => answers.insert(index, answer),
                Err(failure) => {
                    // All ranks hang together, so the first to say so is not to blame.
                    let rank =
                        Some(self.ranks[index].0).filter(|_| failure.kind != FailureKind::Hung);
                    return Err(vec![Stop { rank, stage: stage.into(), failure }]);
                }
            };
        }
        Ok(answers.into_values().collect())
    }

    fn announce(&self, stage: &str) {
        for (host, _) in &self.plan.hosts {
            self.context.progress(self.context.targets[*host], stage);
        }
    }
}

fn launch(settings: &Settings, plan: &Plan, node: &Node, rank: usize) -> Launch {
    let mut env = settings.env.clone();
    let mut set = |name: &str, value: &str| env.insert(name.to_owned(), value.to_owned());
    set("NCCL_DEBUG", "INFO");
    set("NCCL_DEBUG_SUBSYS", "INIT,NET");
    set("NCCL_DEBUG_FILE", LOG_FILE);
    if plan.is_ring {
        set("NCCL_ALGO", "Ring");
    }
    if plan.placement != Placement::AllNodes {
        set("NCCL_SOCKET_IFNAME", "lo");
    }
    if plan.placement == Placement::SharedGpu {
        set("NCCL_HOSTID", &format!("fabprov-{rank}"));
        set("NCCL_NET", "Socket");
    }
    let libraries = vec![Library::Cuda, Library::Nccl];
    Launch { libraries, python: None, env, default_env: node.nccl_env() }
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
