//! The inventory's `[suites.gpu]`, and the floors that follow from it.

use std::time::Duration;

use fabprov_fleet::profiles::Floor;
use fabprov_model::bench::gpu::Rates;
use fabprov_model::metric::Metric;
use serde::{Deserialize, Deserializer};

use super::benchmarks;
use crate::results::figure;
use crate::topology::Node;
use crate::values::{Floors, Time, Tolerance};

/// A copy between sockets, or one that is staged in host memory, gets far less than the link's rate.
const PEER_SHARE_OF_PCIE: f64 = 0.25;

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
    let own = benchmarks::figures().map(|figure| figure.metric).chain([Metric::PeerCopy]);
    Floors::among(input, &Vec::from_iter(own))
}

impl Settings {
    /// The user's, else the profile's, else one from the GPU's own `rates`.
    pub(super) fn floor(&self, metric: Metric, node: &Node, rates: &Rates) -> Option<Floor> {
        if metric == Metric::PeerCopy {
            return self.floors.get(metric, None).or_else(|| peer_floor(node, rates));
        }
        self.floors
            .get(metric, node.profile)
            .or_else(|| benchmarks::figure_of(metric)?.floor_from(rates))
    }
}

fn peer_floor(node: &Node, rates: &Rates) -> Option<Floor> {
    let Some(floor) = node.profile.and_then(|profile| profile.floors.get(&Metric::PeerCopy)) else {
        // With no profile, NVLinks may be there and slow.
        let is_pcie =
            rates.nvlinks.present == 0 || node.profile.is_some_and(|it| it.nvlinks.is_none());
        let rate = rates.pcie.filter(|_| is_pcie)?;
        let source = format!("a quarter of its PCIe rate of {}", figure(rate));
        return Some(Floor { value: PEER_SHARE_OF_PCIE * rate, source });
    };
    // With no NVSwitch, a GPU's links are shared out among its peers.
    let peers = node.expected_gpus.saturating_sub(1);
    if rates.nvlinks.to_gpus == 0 || peers < 2 {
        return Some(floor.clone());
    }
    let source = format!("{}, over its {peers} peers as there is no NVSwitch", floor.source);
    Some(Floor { value: floor.value / peers as f64, source })
}
