//! Figures that have no floor, and are worth a warning when they are far behind the fleet's.

use std::collections::BTreeMap;

use fabprov_model::bench::rdma::Memory;
use fabprov_model::metric::Metric;
use fabprov_model::stat::{quantile, sorted};

use crate::results::{Code, Finding, Measurement, Subject, figure};

/// Routes of different lengths stay within this multiple of the median.
const LATENCY_MULTIPLE: f64 = 3.0;
/// Rails compete for host memory, and do not share it evenly.
const SHARE_OF_MEDIAN: f64 = 0.6;

pub fn slow_pings(measurements: &[Measurement]) -> Vec<Finding> {
    let pings = measurements.iter().filter(|ping| {
        let settings = &ping.settings;
        ping.metric == Metric::RdmaLatencyP50
            && settings.memory == Some(Memory::Host)
            && !settings.loopback
    });
    let median = quantile(&sorted(pings.clone().map(|ping| ping.stat.median)), 0.5);
    let slow = pings.filter(|ping| ping.stat.median > LATENCY_MULTIPLE * median);
    slow.map(|ping| {
        let (own, median) = (figure(ping.stat.median), figure(median));
        let evidence = format!("{own} µs; the fleet's median is {median}");
        Finding::new(Code::RDMA_LATENCY_HIGH, ping.subject.clone(), evidence)
    })
    .collect()
}

/// Ports that never wrote fast from host memory.
pub fn slow_host_memory(measurements: &[Measurement]) -> Vec<Finding> {
    let mut best = BTreeMap::<&Subject, f64>::new();
    for write in measurements {
        if let (Metric::RdmaWriteHost, None, Subject::Pair { from, .. }) =
            (write.metric, &write.floor, &write.subject)
        {
            let best = best.entry(from).or_default();
            *best = best.max(write.stat.median);
        }
    }
    let median = quantile(&sorted(best.values().copied()), 0.5);
    best.retain(|_, gbps| *gbps < SHARE_OF_MEDIAN * median);
    let describe = |(port, gbps): (&Subject, f64)| {
        let evidence = format!("{} Gb/s; the fleet's median is {}", figure(gbps), figure(median));
        Finding::new(Code::RDMA_HOST_MEMORY_SLOW, port.clone(), evidence)
    };
    best.into_iter().map(describe).collect()
}
