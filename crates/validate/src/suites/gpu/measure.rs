//! Takes one host's GPUs through the benchmarks.

use fabprov_fleet::target::Target;
use fabprov_host::facts::health::{KernelLog, Query, Reading};
use fabprov_model::bench::gpu::{Burn, Burnt, OpenGpu, PeerCopies, ReadTelemetry, Timing, Timings};
use fabprov_model::bench::{Failure, FailureKind, Library, Outcome};
use fabprov_model::stat::Stat;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::benchmarks::{self, Benchmark};
use super::judge::BURN;
use super::readings::{GpuReadings, HostReadings};
use super::settings::Settings;
use super::soak::new_xids;
use crate::remote::probe;
use crate::remote::worker::Worker;
use crate::speed::TRIES_NEAR_A_FLOOR;
use crate::suite::{Context, stretch_of};
use crate::topology::Node;

pub async fn host(
    context: &Context<'_>,
    settings: &Settings,
    node: &Node<'_>,
    target: &Target,
    read: &mut HostReadings,
) {
    read.gpus.resize(node.gpus(), GpuReadings::default());
    let announce = |tests: &[GpuTest], stage: &str| {
        if tests.iter().any(|test| test.is_alive) {
            context.progress(target, stage);
        }
    };
    let opening = node.facts.gpus.iter().zip(&mut read.gpus).map(async |(gpu, read)| {
        context.progress(target, "opening the GPUs");
        let worker = Worker::new(target, &[Library::Cuda, Library::Cublas], settings.deadline.0);
        match worker.run(OpenGpu { pci: gpu.pci.clone(), force: context.force }).await {
            Ok(rates) => read.rates = Some(rates),
            Err(failure) => read.failures.push(("opening the GPU".into(), failure)),
        }
        GpuTest { settings, node, worker, is_alive: read.rates.is_some(), is_hot: false, read }
    });
    let mut tests = join_all(opening).await;
    for benchmark in benchmarks::ALL {
        announce(&tests, benchmark.name);
        run_on_all(&mut tests, benchmark).await;
    }
    join_all(tests.iter_mut().map(GpuTest::finish)).await;

    let usable: Vec<_> = (0..tests.len()).filter(|&gpu| tests[gpu].is_alive).collect();
    if usable.len() > 1 {
        context.progress(target, "GPU to GPU");
        copy_between(&usable, settings, node, target, read).await;
    }
}

/// What an RDMA test's own CUDA context and buffers take.
const ROOM_FOR_A_PORT: usize = 3 << 29;

pub async fn burn(
    context: &Context<'_>,
    settings: &Settings,
    node: &Node<'_>,
    target: &Target,
    read: &mut HostReadings,
) {
    let Some(duration) = context.burn.filter(|_| node.gpus() > 0) else { return };
    context.progress(target, "burn");
    let HostReadings { gpus, log_before, log_now, xid_counts, .. } = read;
    let read_log =
        || probe::ask::<Reading<KernelLog>>(target, Query::KernelLog(()), settings.deadline.0);
    let before = &*log_before.insert(read_log().await);
    let is_sound = |read: &GpuReadings| {
        read.rates.is_some() && read.failures.iter().all(|(_, it)| leaves_it_usable(it))
    };
    let sound = node.facts.gpus.iter().zip(gpus).filter(|(_, read)| is_sound(read));
    let mut tests = join_all(sound.map(async |(gpu, read)| {
        let libraries = [Library::Cuda, Library::Cublas, Library::CublasLt];
        let worker = Worker::new(target, &libraries, settings.deadline.0);
        let opened = worker.run(OpenGpu { pci: gpu.pci.clone(), force: context.force }).await;
        let is_alive = opened.is_ok();
        read.failures.extend(opened.err().map(|failure| (BURN.into(), failure)));
        GpuTest { settings, node, worker, is_alive, is_hot: true, read }
    }))
    .await;
    let (start, spare_bytes) =
        (Instant::now(), ROOM_FOR_A_PORT * node.rails.len().div_ceil(node.gpus()));
    let mut is_over = false;
    while !is_over {
        let stretch = stretch_of(duration).min(duration.saturating_sub(start.elapsed()));
        let burn = Burn { duration: stretch, spare_bytes };
        join_all(
            tests
                .iter_mut()
                .filter(|test| test.is_alive)
                .map(|test| test.burn(burn.clone(), start)),
        )
        .await;
        is_over = start.elapsed() >= duration || tests.iter().all(|test| !test.is_alive);
        let now = read_log().await;
        if let (Ok(Ok(before)), Ok(Ok(now))) = (before, &now) {
            xid_counts.push((
                start.elapsed().as_secs_f64(),
                new_xids(before, now).map(|(_, count)| count as f64).sum(),
            ));
        }
        // A log that once could not be read may have lost an Xid since.
        if !matches!(log_now, Some(Err(_))) {
            *log_now = Some(now);
        }
    }
    // A PCIe link that heat has slowed shows only in a copy.
    context.progress(target, "host copies after the burn");
    run_on_all(&mut tests, &benchmarks::HOST_COPIES).await;
    for test in &mut tests {
        test.read.is_burnt_in =
            test.is_alive && test.read.failures.iter().all(|(it, _)| it != BURN);
    }
    join_all(tests.iter_mut().map(GpuTest::finish)).await;
}

fn leaves_it_usable(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::MissingLibrary | FailureKind::Unsupported)
}

/// Of each figure, the speed of the last quarter, when the GPU is hottest, and the faults of all.
fn sustained(stretches: &[(f64, Burnt)]) -> Timings {
    let of_metric = |first: &Timing| {
        let all = stretches.iter().flat_map(|(_, burnt)| &burnt.timings);
        let all: Vec<_> = all.filter(|timing| timing.metric == first.metric).collect();
        let hot: Vec<_> = all[all.len() * 3 / 4..].iter().map(|timing| timing.stat).collect();
        let mut timing = Timing { stat: Stat::middle(&hot)?, ..first.clone() };
        all.iter().skip(1).for_each(|later| timing.faults += later.faults);
        Some(timing)
    };
    stretches.iter().take(1).flat_map(|(_, first)| &first.timings).filter_map(of_metric).collect()
}

async fn run_on_all(tests: &mut [GpuTest<'_>], benchmark: &Benchmark) {
    if benchmark.in_turn {
        for test in tests {
            test.run(benchmark).await;
        }
    } else {
        join_all(tests.iter_mut().map(|test| test.run(benchmark))).await;
    }
}

async fn copy_between(
    usable: &[usize],
    settings: &Settings,
    node: &Node<'_>,
    target: &Target,
    read: &mut HostReadings,
) {
    let worker = Worker::new(target, &[Library::Cuda], settings.deadline.0);
    let pci: Vec<_> = usable.iter().map(|&gpu| node.facts.gpus[gpu].pci.clone()).collect();
    let mut tries: Vec<Timings> = Vec::new();
    while tries.len() < TRIES_NEAR_A_FLOOR {
        let mut copies = match worker.run(PeerCopies { pci: pci.clone() }).await {
            Ok(copies) => copies,
            Err(failure) => {
                read.peers = Some(Err(failure));
                break;
            }
        };
        tries.push(copies.iter().map(|copy| copy.timing.clone()).collect());
        let mut is_near = false;
        for (copy, timing) in copies.iter_mut().zip(middle(&tries)) {
            let number = |position: usize| usable.get(position).copied().unwrap_or(position);
            (copy.from, copy.to, copy.timing) = (number(copy.from), number(copy.to), timing);
            is_near |= read
                .gpus
                .get(copy.from)
                .is_some_and(|gpu| is_close(settings, node, gpu, &copy.timing));
        }
        read.peers = Some(Ok(copies));
        if !is_near && tries.len() == 1 {
            break;
        }
    }
    worker.stop().await;
}

fn is_close(settings: &Settings, node: &Node, gpu: &GpuReadings, timing: &Timing) -> bool {
    let floor = gpu.rates.as_ref().and_then(|rates| settings.floor(timing.metric, node, rates));
    floor.is_some_and(|floor| timing.stat.is_near(floor.value))
}

/// Of each figure the middle try, with the wrong data of all of them.
fn middle(tries: &[Timings]) -> Timings {
    let mut timings = tries.first().cloned().unwrap_or_default();
    for (index, timing) in timings.iter_mut().enumerate() {
        let same = || tries.iter().filter_map(|timings| timings.get(index));
        timing.stat =
            Stat::middle(&Vec::from_iter(same().map(|it| it.stat))).unwrap_or(timing.stat);
        same().skip(1).for_each(|later| timing.faults += later.faults);
    }
    timings
}

struct GpuTest<'a> {
    settings: &'a Settings,
    node: &'a Node<'a>,
    worker: Worker<'a>,
    /// After a crash, a hang or a CUDA error, later checks would only repeat it.
    is_alive: bool,
    /// From the burn on.
    is_hot: bool,
    read: &'a mut GpuReadings,
}

impl GpuTest<'_> {
    async fn run(&mut self, benchmark: &Benchmark) {
        let (mut tries, earlier) = (Vec::new(), self.timings().len());
        while self.is_alive && tries.len() < TRIES_NEAR_A_FLOOR {
            match (benchmark.run)(&self.worker).await {
                Ok(timings) => tries.push(timings),
                failed => return self.keep(benchmark.name, failed),
            }
            self.timings().truncate(earlier);
            self.keep(benchmark.name, Ok(middle(&tries)));
            if !tries[0].iter().any(|timing| is_close(self.settings, self.node, self.read, timing))
            {
                break;
            }
        }
    }

    async fn burn(&mut self, burn: Burn, start: Instant) {
        match self.worker.run_for(burn.duration, burn).await {
            Ok(burnt) => {
                self.read.stretches.push((start.elapsed().as_secs_f64(), burnt));
                self.read.sustained = sustained(&self.read.stretches);
                self.read_sensors().await;
            }
            Err(failure) => {
                self.is_alive = false;
                self.read.failures.push((BURN.into(), failure));
            }
        }
    }

    fn timings(&mut self) -> &mut Timings {
        if self.is_hot { &mut self.read.sustained } else { &mut self.read.timings }
    }

    fn keep(&mut self, stage: &str, outcome: Outcome<Timings>) {
        match outcome {
            Ok(timings) => self.timings().extend(timings),
            Err(failure) => {
                self.is_alive = leaves_it_usable(&failure);
                self.read.failures.push((stage.to_owned(), failure));
            }
        }
    }

    async fn read_sensors(&mut self) {
        let slot =
            if self.is_hot { &mut self.read.hot_telemetry } else { &mut self.read.telemetry };
        match self.worker.run(ReadTelemetry).await {
            Ok(telemetry) => *slot = Some(telemetry),
            Err(failure) if self.is_alive => self.read.failures.push(("sensors".into(), failure)),
            Err(_) => {}
        }
    }

    async fn finish(&mut self) {
        if self.read.rates.is_some() {
            // After an error it is still worth asking: ECC counts may explain it.
            self.read_sensors().await;
        }
        self.worker.stop().await;
    }
}
