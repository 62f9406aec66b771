//! What each tested path gave.

use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::rdma::{Address, Changes, Latency, Memory, Registration, Written};
use fabprov_model::bench::{Failure, Outcome};
use serde::{Deserialize, Serialize};

use crate::locate::Pair;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readings {
    pub rounds: Vec<Vec<PathReadings>>,
    pub is_finished: bool,
}

/// Arrays have an entry for each end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PathReadings {
    /// Positions among the members.
    pub ends: Pair,
    /// The run was stopped during its round.
    pub is_cut_short: bool,
    pub addresses: Option<[Address; 2]>,
    /// A fault of that end alone.
    pub unusable: [Option<Failure>; 2],
    pub broken: Option<Failure>,
    pub gpu_memory: [Option<Outcome<Option<Registration>>>; 2],
    pub writes: Vec<WriteReading>,
    pub latencies: Vec<(Memory, Latency)>,
    pub counters: [Option<Changes>; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteReading {
    pub memory: Memory,
    pub sender: usize,
    pub written: Written,
    pub faults: Faults,
}

impl PathReadings {
    pub fn begun(ends: Pair) -> Self {
        Self { ends, is_cut_short: true, ..Self::default() }
    }

    pub fn has_gpu_direct(&self) -> bool {
        self.gpu_memory.iter().all(|end| matches!(end, Some(Ok(_))))
    }
}
