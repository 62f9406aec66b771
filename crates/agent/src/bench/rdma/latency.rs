//! Latency: half the round trip of a small write.
//!
//! Each write carries an immediate value, so its arrival shows in the completion queue. Polling the
//! buffer instead, as `ib_write_lat` does, is not possible for GPU memory.

use std::time::Instant;

use fabprov_model::bench::Outcome;
use fabprov_model::bench::rdma::{Echo, Latency, PING_BYTES, Ping};
use fabprov_model::stat::{Stat, quantile, sorted};

use super::End;
use super::queues::{Completion, Link};
use crate::bench::{Run, State};

const WARM_UP: usize = 10;
const FEWEST: usize = 20;
const MOST: usize = 10_000;
const MORE: u32 = 0;
const LAST: u32 = u32::MAX;

impl Run for Ping {
    fn run(self, state: &mut State) -> Outcome<Latency> {
        let mut link = state.get::<End>("a port")?.link(self.memory)?;
        let mut ready = Vec::new();
        let mut ping = |immediate| {
            let sent = Instant::now();
            link.post_write(0, PING_BYTES, Some(immediate))?;
            let (mut answered, mut completed) = (None, false);
            while answered.is_none() || !completed {
                link.queues.wait(&mut ready)?;
                for completion in ready.drain(..) {
                    match completion {
                        Completion::Received { .. } => answered = Some(sent.elapsed()),
                        Completion::Sent { .. } => completed = true,
                    }
                }
            }
            link.queues.expect_immediate()?;
            Outcome::Ok(answered.unwrap_or_default().as_secs_f64() * 1e6 / 2.0)
        };
        (0..WARM_UP).try_for_each(|_| ping(MORE).map(drop))?;
        let (start, mut samples) = (Instant::now(), Vec::with_capacity(MOST));
        while samples.len() < FEWEST || samples.len() < MOST && start.elapsed() < self.duration {
            samples.push(ping(MORE)?);
        }
        ping(LAST)?;
        let samples = sorted(samples);
        Ok(Latency { p99: quantile(&samples, 0.99), p50: Stat::of(samples)? })
    }
}

impl Run for Echo {
    fn run(self, state: &mut State) -> Outcome<()> {
        state.get::<End>("a port")?.link(self.memory)?.echo()
    }
}

impl Link<'_> {
    fn echo(&mut self) -> Outcome<()> {
        let (mut ready, mut in_flight, mut ended) = (Vec::new(), 0, false);
        while !ended || in_flight > 0 {
            self.queues.wait(&mut ready)?;
            for completion in ready.drain(..) {
                match completion {
                    Completion::Sent { .. } => in_flight -= 1,
                    Completion::Received { immediate } => {
                        self.post_write(0, PING_BYTES, Some(immediate))?;
                        self.queues.expect_immediate()?;
                        in_flight += 1;
                        ended = immediate == LAST;
                    }
                }
            }
        }
        Ok(())
    }
}
