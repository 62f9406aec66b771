//! Measures one round of pairs. Every step starts on all pairs together, so that the rails and the
//! switches are loaded as a real job loads them.

use std::collections::BTreeSet;
use std::time::Duration;

use fabprov_model::bench::pattern::{Faults, Pattern};
use fabprov_model::bench::rdma::{
    Changes, Connect, Echo, Memory, OpenPort, Ping, ReadCounters, Verify, Watch, Write, Written,
};
use fabprov_model::bench::{Failure, FailureKind, Library, Outcome};
use fabprov_model::stat::Stat;
use futures_util::future::{join, join_all};

use super::members::Member;
use super::readings::{PathReadings, WriteReading};
use super::score::write_floor;
use super::settings::Settings;
use crate::remote::worker::Worker;
use crate::speed::TRIES_NEAR_A_FLOOR;
use crate::suite::Context;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Ports,
    /// Each path writes once each way, so that all stay in step.
    Spines,
}

pub async fn measure(
    context: &Context<'_>,
    settings: &Settings,
    members: &[Member<'_>],
    readings: &mut [PathReadings],
    number: usize,
    purpose: Purpose,
) {
    let ports = readings.iter().flat_map(|path| [path.ends.0, path.ends.1]);
    let hosts: BTreeSet<_> = ports.map(|port| members[port].seat.host).collect();
    for host in hosts {
        context.progress(context.targets[host], &format!("round {number}"));
    }
    let opening = readings.iter_mut().map(|path| Path::open(context, settings, members, path));
    let mut paths = join_all(opening).await;
    // Host memory is first, so that an error from GPU memory comes after the link has worked.
    for memory in [Memory::Host, Memory::Gpu].into_iter().filter(|_| purpose == Purpose::Ports) {
        join_all(paths.iter_mut().map(|path| path.ping(memory))).await;
        for sender in [0, 1] {
            join_all(paths.iter_mut().map(|path| path.write(memory, sender))).await;
        }
    }
    for sender in (0..2).filter(|_| purpose == Purpose::Spines) {
        join_all(paths.iter_mut().map(|path| path.load(sender))).await;
    }
    join_all(paths.into_iter().map(Path::close)).await;
}

pub struct Path<'a> {
    settings: &'a Settings,
    workers: [Worker<'a>; 2],
    members: &'a [Member<'a>],
    readings: &'a mut PathReadings,
}

impl<'a> Path<'a> {
    pub async fn open(
        context: &'a Context<'_>,
        settings: &'a Settings,
        all: &'a [Member<'a>],
        readings: &'a mut PathReadings,
    ) -> Self {
        let ends = readings.ends;
        let members = [&all[ends.0], &all[ends.1]];
        let workers = members.map(|member| {
            let libraries: &[_] = if member.gpu.is_some() { &[Library::Cuda] } else { &[] };
            Worker::new(context.targets[member.seat.host], libraries, settings.deadline.0)
        });
        let open = |side: usize| {
            workers[side].run(OpenPort {
                port: members[side].port.clone(),
                gpu: members[side].gpu.map(str::to_owned),
                // Two ends on one GPU would each take the other for its user.
                force: context.force || ends.0 == ends.1 || members[side].shares_gpu,
                shape: settings.shape(),
                route: settings.route(members[side].node),
            })
        };
        let opened = join(open(0), open(1)).await;
        let mut path = Self { settings, workers, members: all, readings };
        let (a, b) = match opened {
            (Ok(a), Ok(b)) => (a, b),
            (a, b) => {
                path.readings.unusable = [a.err(), b.err()];
                return path;
            }
        };
        path.readings.addresses = Some([a.address, b.address]);
        path.readings.gpu_memory =
            [&a, &b].map(|end| Some(end.gpu.clone()?.map(|remote| remote.registration)));
        let connect = |side: usize, peer| path.workers[side].run(Connect { peer });
        let (first, second) = join(connect(0, b), connect(1, a)).await;
        path.note(0, first);
        path.note(1, second);
        path
    }

    /// An error of the network belongs to the path. A crash or a lost host belongs to that end.
    fn note<T>(&mut self, side: usize, outcome: Outcome<T>) -> Option<T> {
        let failure: Failure = match outcome {
            Ok(answer) => return Some(answer),
            Err(failure) => failure,
        };
        match failure.kind {
            FailureKind::Failed => self.readings.broken.get_or_insert(failure),
            _ => self.readings.unusable[side].get_or_insert(failure),
        };
        None
    }

    fn can_test(&self, memory: Memory) -> bool {
        let working = self.readings.broken.is_none() && self.readings.unusable == [None, None];
        working && (memory == Memory::Host || self.readings.has_gpu_direct())
    }

    async fn ping(&mut self, memory: Memory) {
        if !self.can_test(memory) {
            return;
        }
        let duration = self.settings.duration.0.min(Duration::from_millis(500));
        let echo = self.workers[1].run_for(duration, Echo { memory });
        let ping = self.workers[0].run_for(duration, Ping { memory, duration });
        let (echo, ping) = join(echo, ping).await;
        let latency = self.note(0, ping);
        self.note(1, echo);
        self.readings.latencies.extend(latency.map(|latency| (memory, latency)));
    }

    async fn write(&mut self, memory: Memory, sender: usize) {
        let floor = write_floor(self.members, self.settings, self.readings, memory, sender);
        let (mut tries, mut faults) = (Vec::<Stat>::new(), Faults::default());
        while self.can_test(memory) && tries.len() < TRIES_NEAR_A_FLOOR {
            let (pattern, duration) = (Pattern::random(), self.settings.duration.0);
            let Some((mut written, wrong)) =
                self.write_once(sender, Write { memory, pattern, duration }).await
            else {
                return;
            };
            if !tries.is_empty() {
                self.readings.writes.pop();
            }
            tries.push(written.gbps);
            faults += wrong;
            written.gbps = Stat::middle(&tries).unwrap_or(written.gbps);
            self.readings.writes.push(WriteReading { memory, sender, written, faults });
            if !floor.as_ref().is_some_and(|floor| tries[0].is_near(floor.value)) {
                break;
            }
        }
    }

    async fn write_once(&mut self, sender: usize, write: Write) -> Option<(Written, Faults)> {
        let Write { memory, pattern, duration } = write;
        if !self.can_test(memory) {
            return None;
        }
        let written = self.workers[sender].run_for(duration, write).await;
        let written = self.note(sender, written)?;
        let faults =
            self.workers[1 - sender].run(Verify { memory, pattern, shape: written.shape }).await;
        Some((written, self.note(1 - sender, faults)?))
    }

    async fn load(&mut self, sender: usize) {
        let (memory, duration) = (self.readings.main_memory(), self.settings.duration.0);
        let written =
            self.write_once(sender, Write { memory, pattern: Pattern::random(), duration }).await;
        self.readings.writes.extend(written.map(|(written, faults)| WriteReading {
            memory,
            sender,
            written,
            faults,
        }));
    }

    /// One stretch of a soak. A short write puts the pattern in place, so that the receiver can check
    /// it all through the long one. Gives the speed, the wrong data, and both ends' counters.
    pub async fn soak(
        &mut self,
        sender: usize,
        duration: Duration,
    ) -> Option<(f64, Faults, Vec<Changes>)> {
        let (memory, pattern) = (self.readings.main_memory(), Pattern::random());
        let first = Write { memory, pattern, duration: self.settings.duration.0 / 10 };
        let (Written { shape, .. }, mut faults) = self.write_once(sender, first).await?;
        let watch = Watch { expected: Verify { memory, pattern, shape }, duration };
        let write = self.workers[sender].run_for(duration, Write { memory, pattern, duration });
        let (written, wrong) = join(write, self.workers[1 - sender].run_for(duration, watch)).await;
        let (written, wrong) = (self.note(sender, written), self.note(1 - sender, wrong));
        faults += wrong?;
        self.read_counters().await;
        Some((
            written?.gbps.median,
            faults,
            self.readings.counters.iter().flatten().cloned().collect(),
        ))
    }

    async fn read_counters(&mut self) {
        if self.readings.unusable == [None, None] {
            let read = |side: usize| self.workers[side].run(ReadCounters);
            let (first, second) = join(read(0), read(1)).await;
            self.readings.counters = [self.note(0, first), self.note(1, second)];
        }
    }

    pub async fn close(mut self) {
        self.read_counters().await;
        self.readings.is_cut_short = false;
        Worker::stop_all(&self.workers).await;
    }
}
