//! Asking the switches how they are cabled. Every question only reads.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ports::Port;

/// Asks what each port is cabled to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindSwitches {
    pub ports: Vec<Port>,
    /// How long an Ethernet port listens for its switch's announcement.
    pub lldp_wait: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    /// The port's own, on InfiniBand.
    pub guid: Option<String>,
    pub neighbour: Result<Neighbour, Unseen>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbour {
    /// A GUID, or LLDP's chassis id. Names need not be unique.
    pub id: String,
    pub name: String,
    pub port: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unseen {
    /// This host may not ask, or there is nothing to ask.
    Hidden(String),
    /// The link is up, and its other end does not answer.
    Silent,
}

/// Visits every InfiniBand switch that `port` can reach.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub port: Port,
    pub routes: Vec<RouteQuery>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RouteQuery {
    /// A switch's id.
    pub from: String,
    pub to_lid: u16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Swept {
    pub switches: Vec<Switch>,
    /// The exit port of each switch on the way, by the forwarding tables, where these could be read.
    pub routes: Vec<(RouteQuery, Vec<u8>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    pub id: String,
    pub name: String,
    pub ports: Vec<SwitchPort>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SwitchPort {
    pub number: u8,
    pub peer: Peer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// `None` if they could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors: Option<Errors>,
}

/// The error counters that are not zero, by their names in sysfs.
pub type Errors = BTreeMap<String, u64>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Peer {
    Down,
    Silent,
    Switch {
        id: String,
        port: u8,
    },
    Adapter {
        guid: String,
        /// Only a saved listing has it.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        name: String,
    },
}

/// The names of a lane's speeds, each with its rate in Mb/s.
pub const SPEEDS: [(&str, u32); 9] = [
    ("SDR", 2_500),
    ("DDR", 5_000),
    ("QDR", 10_000),
    ("FDR10", 10_000),
    ("FDR", 14_000),
    ("EDR", 25_000),
    ("HDR", 50_000),
    ("NDR", 100_000),
    ("XDR", 200_000),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rate {
    pub lanes: u8,
    pub lane_mbps: u32,
}

impl Rate {
    pub fn of(lanes: u8, speed: &str) -> Option<Self> {
        let (_, lane_mbps) = SPEEDS.into_iter().find(|(name, _)| *name == speed)?;
        Some(Self { lanes, lane_mbps })
    }

    pub fn gbps(self) -> f64 {
        f64::from(self.lanes) * f64::from(self.lane_mbps) / 1e3
    }
}

impl Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let speed = SPEEDS.iter().find(|(_, mbps)| *mbps == self.lane_mbps).map_or("?", |it| it.0);
        write!(f, "{}x {speed} ({} Gb/s)", self.lanes, self.gbps())
    }
}

impl Switch {
    pub fn port(&self, number: u8) -> Option<&SwitchPort> {
        self.ports.iter().find(|port| port.number == number)
    }
}

pub fn guid_text(guid: u64) -> String {
    format!("{guid:#018x}")
}

/// NVIDIA's switches describe themselves as `MF0;NAME:MODEL/U1`. The chips of a director keep their
/// whole description, which alone tells them apart.
pub fn switch_name(description: &str) -> String {
    let own = description
        .strip_prefix("MF0;")
        .filter(|it| it.ends_with("/U1") && it.matches('/').count() == 1);
    own.and_then(|it| it.rsplit_once(':')).map_or(description, |(name, _)| name).into()
}

#[cfg(test)]
mod tests {
    use super::switch_name;

    #[test]
    fn a_switch_is_called_as_its_operators_call_it() {
        assert_eq!(switch_name("MF0;leaf-3:MQM9700/U1"), "leaf-3");
        assert_eq!(switch_name("MF0;core:MCS8500/L02/U1"), "MF0;core:MCS8500/L02/U1");
    }
}
