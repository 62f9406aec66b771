//! The `gpu` suite: each GPU's memory, PCIe link and tensor cores, and the links between GPUs.

mod judge;

use std::time::Duration;

use fabprov_model::bench::gpu::{
    Burn, Gemm, Hbm, HostCopies, OpenGpu, PatternTest, PeerCopies, ReadTelemetry, Timings,
};
use fabprov_model::bench::{Command, FailureKind, Library};
use futures_util::future::join_all;
pub use judge::{GpuReadings, HostReadings, judge};
pub(super) use judge::{count_gpus, sensor_faults};
use serde::{Deserialize, Deserializer};

use super::metric::Metric;
use super::settings::{Floors, Time, Tolerance};
use super::worker::Worker;
use super::{Context, Target, Validation};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub burn: Option<Time>,
    pub deadline: Time,
    pub tolerance: Tolerance,
    #[serde(deserialize_with = "floors")]
    pub floors: Floors,
}

impl Default for Settings {
    fn default() -> Self {
        let deadline = Time(Duration::from_secs(120));
        Self { burn: None, deadline, tolerance: Tolerance::default(), floors: Floors::default() }
    }
}

fn floors<'de, D: Deserializer<'de>>(input: D) -> Result<Floors, D::Error> {
    use Metric::*;
    let own = [HbmRead, HbmWrite, HbmCopy, PatternTest, HostToDevice, DeviceToHost, Gemm, PeerCopy];
    Floors::among(input, &own)
}

pub(super) async fn run(context: &Context<'_>, found: &mut Validation) {
    let hosts = join_all(context.targets.iter().map(|target| measure_host(context, target))).await;
    found.absorb(judge(&hosts, &context.settings.suites.gpu));
}

async fn measure_host<'a>(context: &'a Context<'_>, target: &'a Target) -> HostReadings<'a> {
    let (settings, gpus) = (&context.settings.suites.gpu, &target.facts.gpus);
    let mut tests: Vec<_> = join_all(gpus.iter().map(|gpu| async {
        context.progress(target, "opening the GPUs");
        let worker = Worker::new(target, &[Library::Cuda, Library::Cublas], settings.deadline.0);
        let opened = worker.run(OpenGpu { pci: gpu.pci.clone(), force: context.force }).await;
        let mut readings = GpuReadings { device_id: gpu.device_id, ..GpuReadings::default() };
        match opened {
            Ok(rates) => readings.rates = Some(rates),
            Err(failure) => readings.failures.push(("opening the GPU", failure)),
        }
        GpuTest { alive: readings.rates.is_some(), sustained: false, worker, readings }
    }))
    .await;

    let mut stage = Stage { context, target, tests: &mut tests };
    stage.together("HBM bandwidth", Duration::ZERO, Hbm).await;
    stage.together("pattern test", Duration::ZERO, PatternTest).await;
    stage.in_turn("host copies", HostCopies).await;
    stage.together("GEMM", Duration::ZERO, Gemm).await;
    if let Some(Time(duration)) = settings.burn {
        stage.tests.iter_mut().for_each(|test| test.sustained = true);
        stage.together("burn", duration, Burn { duration }).await;
        // A PCIe link that heat has slowed shows only in a copy.
        stage.in_turn("host copies after the burn", HostCopies).await;
    }
    join_all(tests.iter_mut().map(GpuTest::finish)).await;

    let usable: Vec<_> = (0..tests.len()).filter(|&gpu| tests[gpu].alive).collect();
    let mut peers = Ok(Vec::new());
    if usable.len() > 1 {
        context.progress(target, "GPU to GPU");
        let worker = Worker::new(target, &[Library::Cuda], settings.deadline.0);
        let pci = usable.iter().map(|&gpu| gpus[gpu].pci.clone()).collect();
        peers = worker.run(PeerCopies { pci }).await;
        worker.stop().await;
        for copy in peers.iter_mut().flatten() {
            let number = |position: usize| usable.get(position).copied().unwrap_or(position);
            (copy.from, copy.to) = (number(copy.from), number(copy.to));
        }
    }
    let gpus = tests.into_iter().map(|test| test.readings).collect();
    HostReadings { name: &target.name, profile: context.profile(target), gpus, peers }
}

struct GpuTest<'a> {
    worker: Worker<'a>,
    /// After a crash, a hang or a CUDA error, later checks would only repeat it.
    alive: bool,
    /// From the burn on.
    sustained: bool,
    readings: GpuReadings,
}

impl GpuTest<'_> {
    async fn check(&mut self, name: &'static str, duration: Duration, command: impl Check) {
        if !self.alive {
            return;
        }
        match self.worker.run_for(duration, command).await {
            Ok(timings) if self.sustained => self.readings.sustained.extend(timings),
            Ok(timings) => self.readings.timings.extend(timings),
            Err(failure) => {
                self.alive =
                    matches!(failure.kind, FailureKind::MissingLibrary | FailureKind::Unsupported);
                self.readings.failures.push((name, failure));
            }
        }
    }

    async fn finish(&mut self) {
        if self.readings.rates.is_some() {
            // After an error it is still worth asking: ECC counts may explain it.
            match self.worker.run(ReadTelemetry).await {
                Ok(telemetry) => self.readings.telemetry = Some(telemetry),
                Err(failure) if self.alive => self.readings.failures.push(("sensors", failure)),
                Err(_) => {}
            }
        }
        self.worker.stop().await;
    }
}

trait Check: Command<Answer = Timings> + Clone {}
impl<C: Command<Answer = Timings> + Clone> Check for C {}

struct Stage<'a, 'b> {
    context: &'a Context<'a>,
    target: &'a Target,
    tests: &'b mut [GpuTest<'a>],
}

impl Stage<'_, '_> {
    async fn together(&mut self, name: &'static str, duration: Duration, command: impl Check) {
        self.announce(name);
        join_all(self.tests.iter_mut().map(|test| test.check(name, duration, command.clone())))
            .await;
    }

    /// For checks in which GPUs would contend for PCIe switches and host memory.
    async fn in_turn(&mut self, name: &'static str, command: impl Check) {
        self.announce(name);
        for test in self.tests.iter_mut() {
            test.check(name, Duration::ZERO, command.clone()).await;
        }
    }

    fn announce(&self, name: &str) {
        if self.tests.iter().any(|test| test.alive) {
            self.context.progress(self.target, name);
        }
    }
}
