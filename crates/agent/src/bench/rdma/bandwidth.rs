//! Write bandwidth in one direction, counted as `ib_write_bw` counts it: completed payload over time.

use std::time::{Duration, Instant};

use fabprov_model::bench::Outcome;
use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::rdma::{Shape, Verify, Watch, Write, Written};
use fabprov_model::stat::Stat;

use super::End;
use super::queues::{Completion, Link};
use crate::bench::{Run, State};

const WINDOWS: u32 = 10;
/// At 400 Gb/s the default shape drains in 11 ms.
const DRAIN_LIMIT: Duration = Duration::from_millis(100);

/// A check of GPU memory takes the GPU from the burn that runs beside it.
const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

impl Run for Write {
    fn run(self, state: &mut State) -> Outcome<Written> {
        let end = state.get::<End>("a port")?;
        let full = end.shape;
        let mut link = end.link(self.memory)?;
        let shape = link.ramp_up(full)?;
        link.local.fill(shape.buffer_bytes(), self.pattern)?;
        let marks = link.stream(shape, self.duration)?;
        Ok(Written { gbps: throughput(&marks, self.duration / WINDOWS)?, shape })
    }
}

/// When, and how many bytes had completed by then.
type Mark = (Duration, usize);

fn throughput(marks: &[Mark], window: Duration) -> Outcome<Stat> {
    let gbps = |from: Mark, to: Mark| (to.1 - from.1) as f64 * 8e-9 / (to.0 - from.0).as_secs_f64();
    let (start, end) = (Mark::default(), marks.last().copied().unwrap_or_default());
    let (mut opened, mut windows) = (start, Vec::new());
    for &mark in marks {
        if mark.0 - opened.0 >= window {
            windows.push(gbps(opened, mark));
            opened = mark;
        }
    }
    let stat = Stat::of(windows)?;
    Ok(Stat { median: stat.median.min(gbps(start, end)), ..stat })
}

impl Link<'_> {
    /// Warms up, and finds how much this link can have in flight and still end on time.
    fn ramp_up(&mut self, full: Shape) -> Outcome<Shape> {
        let mut shape = full.smallest();
        while shape != full {
            let mut slow = || {
                let marks = self.stream(shape, Duration::ZERO)?;
                Outcome::Ok(marks.last().is_some_and(|(time, _)| *time > DRAIN_LIMIT))
            };
            // Once may be the scheduler's doing.
            if slow()? && slow()? {
                break;
            }
            shape = shape.doubled(full);
        }
        Ok(shape)
    }

    /// Keeps the queues full for `duration`, then drains them.
    fn stream(&mut self, shape: Shape, duration: Duration) -> Outcome<Vec<Mark>> {
        let mut in_flight = shape.depth * shape.queue_pairs;
        let (mut marks, mut ready, mut bytes) = (Vec::<Mark>::new(), Vec::new(), 0);
        let start = Instant::now();
        for message in 0..in_flight {
            self.post_write(message % shape.queue_pairs, shape.message_bytes, None)?;
        }
        while in_flight > 0 {
            self.queues.wait(&mut ready)?;
            let now = start.elapsed();
            for completion in ready.drain(..) {
                let Completion::Sent { pair } = completion else { continue };
                bytes += shape.message_bytes;
                if now < duration {
                    self.post_write(pair, shape.message_bytes, None)?;
                } else {
                    in_flight -= 1;
                }
            }
            if in_flight == 0 || marks.last().is_none_or(|last| now - last.0 > duration / 1000) {
                marks.push((now, bytes));
            }
        }
        Ok(marks)
    }
}

impl Run for Watch {
    fn run(self, state: &mut State) -> Outcome<Faults> {
        let (start, mut faults) = (Instant::now(), Faults::default());
        while start.elapsed() < self.duration {
            faults += self.expected.clone().run(state)?;
            std::thread::sleep(BETWEEN_CHECKS);
        }
        Ok(faults)
    }
}

impl Run for Verify {
    fn run(self, state: &mut State) -> Outcome<Faults> {
        let end = state.get::<End>("a port")?;
        let bytes = self.shape.buffer_bytes().min(end.shape.buffer_bytes());
        end.link(self.memory)?.local.verify(bytes, self.pattern)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 50 MB a millisecond, which is 400 Gb/s, except during `stall`.
    fn gbps(stall: std::ops::Range<u64>) -> f64 {
        let moving = (1..=1000).filter(|millisecond| !stall.contains(millisecond));
        let marks =
            moving.zip(1..).map(|(at, count)| (Duration::from_millis(at), count * 50_000_000));
        throughput(&marks.collect::<Vec<_>>(), Duration::from_millis(100)).unwrap().median.round()
    }

    #[test]
    fn a_stall_lowers_the_figure_although_most_windows_are_fast() {
        assert_eq!(gbps(0..0), 400.0);
        assert_eq!(gbps(300..600), 280.0);
    }

    #[test]
    fn the_ramp_ends_at_any_shape() {
        for (message_bytes, depth) in [(1 << 20, 128), (48, 1), (5008, 3)] {
            let full = Shape { message_bytes, queue_pairs: 4, depth };
            assert_eq!((0..20).fold(full.smallest(), |shape, _| shape.doubled(full)), full);
        }
    }
}
