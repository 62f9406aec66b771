//! Takes one host's GPUs through the benchmarks.

use fabprov_fleet::target::Target;
use fabprov_model::bench::gpu::{Burn, OpenGpu, PeerCopies, ReadTelemetry, Timing, Timings};
use fabprov_model::bench::{FailureKind, Library, Outcome};
use fabprov_model::stat::Stat;
use futures_util::future::join_all;

use super::benchmarks::{self, Benchmark};
use super::readings::{GpuReadings, HostReadings};
use super::settings::Settings;
use crate::remote::worker::Worker;
use crate::speed::TRIES_NEAR_A_FLOOR;
use crate::suite::Context;
use crate::topology::Node;
use crate::values::Time;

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
    if let Some(Time(duration)) = settings.burn {
        announce(&tests, "burn");
        join_all(tests.iter_mut().filter(|test| test.is_alive).map(async |test| {
            test.is_hot = true;
            let outcome = test.worker.run_for(duration, Burn { duration }).await;
            test.keep("burn", outcome);
        }))
        .await;
        // A PCIe link that heat has slowed shows only in a copy.
        announce(&tests, "host copies after the burn");
        run_on_all(&mut tests, &benchmarks::HOST_COPIES).await;
        for test in &mut tests {
            test.read.is_burnt_in =
                test.is_alive && test.read.failures.iter().all(|(it, _)| it != "burn");
        }
    }
    join_all(tests.iter_mut().map(GpuTest::finish)).await;

    let usable: Vec<_> = (0..tests.len()).filter(|&gpu| tests[gpu].is_alive).collect();
    if usable.len() > 1 {
        context.progress(target, "GPU to GPU");
        copy_between(&usable, settings, node, target, read).await;
    }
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

    fn timings(&mut self) -> &mut Timings {
        if self.is_hot { &mut self.read.sustained } else { &mut self.read.timings }
    }

    fn keep(&mut self, stage: &str, outcome: Outcome<Timings>) {
        match outcome {
            Ok(timings) => self.timings().extend(timings),
            Err(failure) => {
                self.is_alive =
                    matches!(failure.kind, FailureKind::MissingLibrary | FailureKind::Unsupported);
                self.read.failures.push((stage.to_owned(), failure));
            }
        }
    }

    async fn finish(&mut self) {
        if self.read.rates.is_some() {
            // After an error it is still worth asking: ECC counts may explain it.
            match self.worker.run(ReadTelemetry).await {
                Ok(telemetry) => self.read.telemetry = Some(telemetry),
                Err(failure) if self.is_alive => {
                    self.read.failures.push(("sensors".into(), failure))
                }
                Err(_) => {}
            }
        }
        self.worker.stop().await;
    }
}
