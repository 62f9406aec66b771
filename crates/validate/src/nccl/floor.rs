//! The speed to expect of a job's largest size. A profile's floors are for full nodes.

use fabprov_fleet::profiles::{Floor, Profile};

use crate::metric::Metric;
use crate::{Context, Target, figure, rdma};

/// What each node brings to a job.
#[derive(Clone, Copy)]
struct Node {
    gpus: usize,
    /// How many, and their rate in Gb/s.
    ports: Option<(usize, f64)>,
}

/// Only the user's own floor holds for messages that are too small to fill the links.
pub fn of_job(
    context: &Context,
    hosts: &[&Target],
    metric: Metric,
    fills_links: bool,
) -> Option<Floor> {
    context.settings.suites.nccl.floors.get(metric, None).or_else(|| {
        let host = hosts.first().filter(|_| fills_links)?;
        let ports = rdma::ports_and_line_rate(context, hosts);
        Node { gpus: host.facts.gpus.len(), ports }.floor(metric, context.profile(host))
    })
}

impl Node {
    fn floor(self, metric: Metric, profile: Option<&Profile>) -> Option<Floor> {
        let profile = profile.filter(|profile| self.is_full(metric, profile));
        profile.and_then(|it| it.floors.get(&metric).cloned()).or_else(|| self.by_ports(metric))
    }

    /// A node that has less than its profile demands is broken, not small, and keeps the floor.
    fn is_full(self, metric: Metric, profile: &Profile) -> bool {
        let on_nvlink = match metric {
            Metric::NodeAllReduce | Metric::NodeAllToAll => true,
            Metric::CrossDomainAllReduce => false,
            _ => profile.nvlink_domain_gpus.is_some(),
        };
        // Slices of a board come in powers of two.
        let is_slice = profile.gpus.is_none()
            && self.gpus.is_power_of_two()
            && self.gpus < profile.gpus_of_full_node();
        let is_thin = self.ports.is_some_and(|(count, gbps)| {
            profile.ports.is_none() && count < self.gpus
                || profile.port_gbps.is_some_and(|full| gbps < full)
        });
        !is_slice && (on_nvlink || !is_thin)
    }

    /// A ring passes its whole busbw through each node's ports, and healthy fabrics reach 80% of
    /// their rate or more. In an all-to-all each GPU has only its own share of them.
    fn by_ports(self, metric: Metric) -> Option<Floor> {
        let (ports, gbps) = self.ports?;
        let node = ports.min(self.gpus) as f64 * gbps / 8.0;
        let (share, rate, whose) = match metric {
            Metric::NodeAllReduce | Metric::NodeAllToAll => return None,
            Metric::FleetAllToAll => (0.5, node / self.gpus as f64, "a GPU's"),
            _ => (0.75, node, "a node's"),
        };
        let source = format!("{:.0}% of {whose} line rate of {} GB/s", share * 100.0, figure(rate));
        Some(Floor { value: share * rate, source })
    }
}

#[cfg(test)]
mod tests {
    use fabprov_fleet::profiles::Catalog;

    use super::Metric::*;
    use super::*;

    fn floor(metric: Metric, profile: &str, gpus: usize, ports: usize, gbps: f64) -> Option<f64> {
        let catalog = Catalog::load("/nonexistent".as_ref()).unwrap();
        let node = Node { gpus, ports: Some((ports, gbps)) };
        node.floor(metric, catalog.get(profile).ok()).map(|floor| floor.value)
    }

    #[test]
    fn without_a_profile_floors_across_nodes_follow_the_ports() {
        assert_eq!(floor(RingAllReduce, "", 8, 8, 400.0), Some(300.0));
        assert_eq!(floor(RingAllReduce, "", 8, 4, 400.0), Some(150.0));
        assert_eq!(floor(FleetAllToAll, "", 8, 8, 400.0), Some(25.0));
        assert_eq!(floor(NodeAllReduce, "", 8, 8, 400.0), None);
    }

    #[test]
    fn a_profile_s_floor_holds_for_full_and_broken_nodes_but_not_for_smaller_ones() {
        assert_eq!(floor(PairAllReduce, "h100", 8, 8, 400.0), Some(400.0));
        assert_eq!(floor(PairAllReduce, "crusoe-h100", 8, 4, 400.0), Some(400.0));
        assert_eq!(floor(PairAllReduce, "h100", 8, 4, 400.0), Some(150.0));
        assert_eq!(floor(PairAllReduce, "h100", 8, 8, 200.0), Some(150.0));
        assert_eq!(floor(PairAllReduce, "gb200", 4, 2, 400.0), Some(780.0));
        assert_eq!(floor(NodeAllReduce, "h100", 8, 1, 100.0), Some(440.0));
        assert_eq!(floor(NodeAllReduce, "h100", 7, 8, 400.0), Some(440.0));
        assert_eq!(floor(NodeAllReduce, "h100", 2, 2, 400.0), None);
    }
}
