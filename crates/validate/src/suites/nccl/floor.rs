//! The speed to expect of a job's largest size. A profile's floors are for full nodes.

use fabprov_fleet::profiles::{Floor, Profile};
use fabprov_model::metric::Metric;

use crate::results::figure;
use crate::topology::Node;

/// Within a node, a collective's busbw is at most what one GPU sends over its NVLinks.
const SHARE_OF_PEER_COPY: f64 = 0.7;

/// What each node brings to a job when it is whole.
#[derive(Clone, Copy)]
struct Shape {
    gpus: usize,
    /// Of all its rails together.
    gbps: f64,
}

pub fn of_job(nodes: &[&Node], metric: Metric) -> Option<Floor> {
    let first = nodes.first()?;
    let gbps = nodes.iter().map(|node| node.rails.iter().filter_map(|rail| rail.line_rate).sum());
    Shape { gpus: first.expected_gpus, gbps: gbps.fold(0.0, f64::max) }.floor(metric, first.profile)
}

impl Shape {
    fn floor(self, metric: Metric, profile: Option<&Profile>) -> Option<Floor> {
        let of_profile =
            profile.filter(|it| self.is_full(metric, it)).and_then(|it| it.floors.get(&metric));
        of_profile.cloned().or_else(|| match metric {
            Metric::NodeAllReduce | Metric::NodeAllToAll => by_nvlink(profile?),
            _ => self.by_ports(metric, profile),
        })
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
        let full = profile.gbps_per_gpu().filter(|_| profile.ports.is_none());
        let is_thin =
            self.gbps > 0.0 && full.is_some_and(|full| self.gbps < full * self.gpus as f64);
        !is_slice && (on_nvlink || !is_thin)
    }

    /// A ring passes its whole busbw through each node's ports, and healthy fabrics reach 80% of
    /// their rate or more. In an all-to-all each GPU has only its own share of them.
    fn by_ports(self, metric: Metric, profile: Option<&Profile>) -> Option<Floor> {
        // More ports than that would be held back by the GPU's own PCIe link.
        let most_for_a_gpu = profile.and_then(Profile::gbps_per_gpu).unwrap_or(0.0).max(400.0);
        let node = self.gbps.min(most_for_a_gpu * self.gpus as f64) / 8.0;
        let (share, rate, whose) = match metric {
            Metric::FleetAllToAll => (0.5, node / self.gpus as f64, "a GPU's"),
            _ => (0.75, node, "a node's"),
        };
        let source = format!("{:.0}% of {whose} line rate of {} GB/s", share * 100.0, figure(rate));
        (rate > 0.0).then_some(Floor { value: share * rate, source })
    }
}

fn by_nvlink(profile: &Profile) -> Option<Floor> {
    let copy = profile.floors.get(&Metric::PeerCopy)?.value;
    let source = format!(
        "{:.0}% of the floor of {} for a copy between GPUs",
        SHARE_OF_PEER_COPY * 100.0,
        figure(copy)
    );
    Some(Floor { value: SHARE_OF_PEER_COPY * copy, source })
}

#[cfg(test)]
mod tests {
    use fabprov_fleet::profiles::Catalog;

    use super::Metric::*;
    use super::*;

    fn floor(metric: Metric, profile: &str, gpus: usize, ports: usize, gbps: f64) -> Option<f64> {
        let catalog = Catalog::load("/nonexistent".as_ref()).unwrap();
        let node = Shape { gpus, gbps: ports as f64 * gbps };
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
        assert_eq!(floor(NodeAllReduce, "h100", 2, 2, 400.0), Some(0.7 * 335.0));
        assert_eq!(floor(NodeAllToAll, "h100", 8, 8, 400.0), Some(0.7 * 335.0));
        assert_eq!(floor(PairAllReduce, "h100", 8, 16, 200.0), Some(400.0));
        assert_eq!(floor(PairAllReduce, "aws-p5", 8, 32, 100.0), Some(400.0));
    }
}
