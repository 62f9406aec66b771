//! One rank of an NCCL job. The controller carries the group's id, so no MPI is needed.

use serde::{Deserialize, Serialize};

use super::pattern::{Faults, UNIT_BYTES};

/// Where the launch must send NCCL's log. It is relative to the worker's own folder.
pub const LOG_FILE: &str = "nccl.log";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenRank {
    pub pci: String,
    pub force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    /// Such as 22809 for NCCL 2.28.9.
    pub version: i32,
    pub free_bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewGroup;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupId(pub Vec<u8>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub id: GroupId,
    pub rank: usize,
    pub ranks: usize,
    pub max_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    AllReduce,
    AllToAll,
}

impl Operation {
    /// The size that nccl-tests reports: what one rank sends, rounded down to whole shares.
    pub fn size(self, bytes: usize, ranks: usize) -> usize {
        let step = match self {
            Self::AllReduce => UNIT_BYTES,
            Self::AllToAll => UNIT_BYTES * ranks,
        };
        bytes / step * step
    }

    /// busbw over algbw, as nccl-tests defines them.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks as f64 - 1.0) / ranks as f64;
        match self {
            Self::AllReduce => 2.0 * others,
            Self::AllToAll => others,
        }
    }
}

/// Out of place, on floats. Every rank must get the same command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collective {
    pub operation: Operation,
    pub bytes: usize,
    pub seed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timed {
    /// The mean time of an operation in each batch.
    pub seconds: Vec<f64>,
    pub faults: Faults,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadNetwork;

/// What carries this rank's traffic to other nodes. Only NCCL's log tells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Network {
    Sockets,
    /// RDMA, a plugin, or NVLink between nodes.
    Other,
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_bus_bandwidth_follow_nccl_tests() {
        assert_eq!(Operation::AllReduce.bus_factor(16), 1.875);
        assert_eq!(Operation::AllToAll.bus_factor(16), 0.9375);
        assert_eq!(Operation::AllReduce.size(1024, 24), 1024);
        assert_eq!(Operation::AllToAll.size(1024, 24), 768);
    }
}
