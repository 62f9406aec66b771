//! One end of an RDMA test. The controller carries each end's `Endpoint` to the other, so the hosts
//! need no TCP port.

use std::net::Ipv6Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Outcome;
use super::pattern::Pattern;
use crate::ports::Port;
pub use crate::ports::{Changes, CounterChange};
use crate::stat::Stat;

pub const PING_BYTES: usize = 8;
const SMALLEST_MESSAGE: usize = 4096;

/// Choices that the fabric's owner may have made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub gid_index: Option<u8>,
    pub service_level: u8,
    pub traffic_class: u8,
    #[serde(default)]
    pub avoids_data_direct: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenPort {
    pub port: Port,
    /// The PCI address of the GPU whose memory is tested as well.
    pub gpu: Option<String>,
    pub force: bool,
    pub shape: Shape,
    pub route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// `None` on Ethernet.
    pub lid: Option<u16>,
    pub gid: Ipv6Addr,
    pub gid_index: u8,
    pub pkey_index: u16,
    pub mtu: u32,
}

/// An InfiniBand GID's third group of 16 bits. The fourth is its subnet.
pub fn floating_lid(gid: Ipv6Addr) -> Option<u16> {
    Some(gid.segments()[2]).filter(|lid| *lid != 0)
}

impl Address {
    pub fn shares_subnet(self, other: Self) -> bool {
        self.gid.segments()[3] == other.gid.segments()[3]
    }

    /// Where packets for `other` are sent, as NCCL chooses it. It is 0 on Ethernet.
    pub fn lid_of(self, other: Self) -> u16 {
        let Some(lid) = other.lid else { return 0 };
        floating_lid(other.gid).filter(|_| !self.shares_subnet(other)).unwrap_or(lid)
    }
}

/// What a peer needs to write to this end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: Address,
    pub queue_pairs: Vec<u32>,
    pub first_packet: u32,
    pub host: Remote,
    /// `None` when no GPU was asked for.
    pub gpu: Option<Outcome<Remote>>,
}

/// sysfs does not show them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadMtus {
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connect {
    pub peer: Endpoint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadCounters;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Gpu,
    Host,
}

/// How the adapter reaches GPU memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Registration {
    DmaBuf,
    Peermem,
    DataDirect,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
    pub registration: Option<Registration>,
}

/// How much is in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub message_bytes: usize,
    pub queue_pairs: usize,
    /// Messages in flight on each queue pair.
    pub depth: usize,
}

impl Shape {
    /// Each queue pair has a slot of its own: relaxed ordering leaves overlapping writes undefined.
    pub fn buffer_bytes(self) -> usize {
        self.message_bytes * self.queue_pairs
    }

    pub fn smallest(self) -> Self {
        let message_bytes = self.message_bytes.min(SMALLEST_MESSAGE);
        Self { message_bytes, depth: self.depth.min(2), ..self }
    }

    /// Twice as much in flight, by larger messages first, until it is `full`.
    pub fn doubled(self, full: Self) -> Self {
        if self.message_bytes < full.message_bytes {
            Self { message_bytes: full.message_bytes.min(2 * self.message_bytes), ..self }
        } else {
            Self { depth: full.depth.min(2 * self.depth), ..self }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub memory: Memory,
    pub pattern: Pattern,
    pub duration: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Written {
    /// The median of ten windows, or the overall average if that is lower: a stall must count.
    pub gbps: Stat,
    /// Smaller than the shape asked for if the link would take too long to drain that.
    pub shape: Shape,
}

/// Checks, on the receiving end, the last message of each queue pair.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verify {
    pub memory: Memory,
    pub pattern: Pattern,
    pub shape: Shape,
}

/// Checks the receiving buffer again and again, while the peer keeps writing what it already holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub expected: Verify,
    pub duration: Duration,
}

/// Needs `Echo` at the other end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ping {
    pub memory: Memory,
    pub duration: Duration,
}

/// In microseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub p50: Stat,
    pub p99: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Echo {
    pub memory: Memory,
}

impl std::fmt::Display for Registration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::DmaBuf => "DMA-BUF",
            Self::Peermem => "peermem",
            Self::DataDirect => "Data Direct",
        })
    }
}
