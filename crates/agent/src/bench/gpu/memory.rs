//! HBM bandwidth, the pattern test, and copies to and from the host.

use fabprov_model::bench::gpu::{Hbm, HostCopies, PatternTest, Timing, Timings};
use fabprov_model::bench::pattern::{Faults, Pattern};
use fabprov_model::bench::{FailureKind, Outcome};
use fabprov_model::metric::Metric;

use super::{gigabytes_per_second, under_load};
use crate::bench::cuda::{Buffer, Gpu, Pinned};
use crate::bench::{Run, State};

const GIB: usize = 1 << 30;
const RUNS: usize = 15;

/// Each run moved `traffic` bytes through a buffer of `bytes`.
fn timing(
    metric: Metric,
    (bytes, traffic): (usize, usize),
    seconds: Vec<f64>,
    faults: Faults,
) -> Outcome<Timing> {
    Ok(Timing {
        metric,
        bytes,
        stat: gigabytes_per_second(traffic, seconds)?,
        faults,
        typical: None,
    })
}

impl Run for Hbm {
    fn run(self, state: &mut State) -> Outcome<Timings> {
        under_load(state, |gpu| {
            // A smaller buffer would measure the cache and the launch as well.
            let free = gpu.free_bytes()?;
            let Some(bytes) =
                [32 * GIB, 16 * GIB, 4 * GIB].into_iter().find(|b| 2 * b + GIB <= free)
            else {
                let message = format!("it needs 9 GiB of free memory, and {} are free", free / GIB);
                return Err(FailureKind::Unsupported.because(message));
            };
            let (from, to) = (Buffer::new(gpu, bytes)?, Buffer::new(gpu, bytes)?);
            let (from, to, pattern) = (from.all(), to.all(), Pattern::random());

            let writes = gpu.time(RUNS, || gpu.fill(from, pattern))?;
            gpu.verify(from, pattern)?;
            let write = timing(Metric::HbmWrite, (bytes, bytes), writes, gpu.take_faults()?)?;

            let reads = gpu.time(RUNS, || gpu.verify(from, pattern))?;
            let read = timing(Metric::HbmRead, (bytes, bytes), reads, gpu.take_faults()?)?;

            gpu.fill(to, pattern.inverted())?;
            let copies = gpu.time(RUNS, || gpu.copy(to, from))?;
            gpu.verify(to, pattern)?;
            let copy = timing(Metric::HbmCopy, (bytes, 2 * bytes), copies, gpu.take_faults()?)?;
            Ok(vec![read, write, copy])
        })
    }
}

impl Run for PatternTest {
    fn run(self, state: &mut State) -> Outcome<Timings> {
        under_load(state, |gpu| Ok(vec![FreeMemory::take(gpu, 0)?.test(3)?]))
    }
}

pub struct FreeMemory<'a> {
    gpu: &'a Gpu,
    buffer: Buffer,
}

impl<'a> FreeMemory<'a> {
    /// Left for the driver's page tables and for libraries that load kernels late.
    const RESERVE: usize = GIB / 2;

    pub fn take(gpu: &'a Gpu, spare_bytes: usize) -> Outcome<Self> {
        let mebibytes = gpu.free_bytes()?.saturating_sub(Self::RESERVE + spare_bytes) >> 20;
        if mebibytes < 1024 {
            return Err(FailureKind::Busy.because("less than 1.5 GiB of its memory is free"));
        }
        Ok(Self { gpu, buffer: Buffer::new(gpu, mebibytes << 20)? })
    }

    /// A pass writes and reads back random data and then its complement, so that every bit has held
    /// both values. One more pass than `timed_passes` is made and checked.
    pub fn test(&self, timed_passes: usize) -> Outcome<Timing> {
        let (gpu, memory) = (self.gpu, self.buffer.all());
        let seconds = gpu.time(timed_passes, || {
            let pattern = Pattern::random();
            [pattern, pattern.inverted()].into_iter().try_for_each(|pattern| {
                gpu.fill(memory, pattern)?;
                gpu.verify(memory, pattern)
            })
        })?;
        let bytes = memory.bytes();
        timing(Metric::PatternTest, (bytes, 4 * bytes), seconds, gpu.take_faults()?)
    }
}

const BYTES: usize = GIB / 2;
/// Other tenants of a host slow its memory for a moment, but a bad link is slow in every round.
const ROUNDS: usize = 5;

/// The seconds of each copy, with the fastest round first.
fn rounds(gpu: &Gpu, mut copy: impl FnMut() -> Outcome<()>) -> Outcome<Vec<Vec<f64>>> {
    let mut rounds = (0..ROUNDS).map(|_| gpu.time(RUNS, &mut copy)).collect::<Outcome<Vec<_>>>()?;
    let total = |round: &Vec<f64>| round.iter().sum::<f64>();
    rounds.sort_by(|a, b| total(a).total_cmp(&total(b)));
    Ok(rounds)
}

fn best_round(metric: Metric, rounds: &[Vec<f64>], faults: Faults) -> Outcome<Timing> {
    let of_round = |round: usize| timing(metric, (BYTES, BYTES), rounds[round].clone(), faults);
    Ok(Timing { typical: Some(of_round(ROUNDS / 2)?.stat.median), ..of_round(0)? })
}

impl Run for HostCopies {
    fn run(self, state: &mut State) -> Outcome<Timings> {
        under_load(state, |gpu| {
            let (device, mut host) = (Buffer::new(gpu, BYTES)?, Pinned::new(gpu, BYTES)?);
            let (device, pattern) = (device.all(), Pattern::random());

            gpu.fill(device, pattern)?;
            let downloads = rounds(gpu, || host.queue_download(gpu, device))?;
            let faults = pattern.verify(host.contents()?);
            let download = best_round(Metric::DeviceToHost, &downloads, faults)?;

            if faults.count > 0 {
                pattern.fill(host.contents()?);
            }
            gpu.fill(device, pattern.inverted())?;
            let uploads = rounds(gpu, || host.queue_upload(gpu, device))?;
            gpu.verify(device, pattern)?;
            Ok(vec![best_round(Metric::HostToDevice, &uploads, gpu.take_faults()?)?, download])
        })
    }
}
