//! What each tested path gave.

use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::rdma::{Address, Changes, Latency, Memory, Registration, Written};
use fabprov_model::bench::{Failure, Outcome};
use serde::{Deserialize, Serialize};

use super::members::Member;
use super::soak::Soak;
use crate::fabric::Survey;
use crate::locate::Pair;
use crate::results::{Finding, Sheet, Subject};
use crate::symptoms::counters::{is_link_error, judge_counter};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    pub rounds: Vec<Vec<PathReadings>>,
    pub is_finished: bool,
    /// The switches before any traffic, and after the last.
    pub before: Option<Survey>,
    pub after: Option<Survey>,
    /// The rounds that load the spines.
    pub crossings: Vec<Vec<PathReadings>>,
    /// It is there from the start if a soak is to follow.
    pub soak: Option<Soak>,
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

    /// The memory that jobs would send from.
    pub fn main_memory(&self) -> Memory {
        if self.has_gpu_direct() { Memory::Gpu } else { Memory::Host }
    }

    /// From that memory. A path that broke carried nothing.
    pub fn gbps(&self, sender: usize) -> f64 {
        let is_it = |it: &&WriteReading| {
            (it.sender, it.memory) == (sender, self.main_memory()) && self.broken.is_none()
        };
        self.writes.iter().find(is_it).map_or(0.0, |write| write.written.gbps.median)
    }

    /// For a path between proven ports: enters an end that gave out, wrong data and link errors.
    pub(super) fn enter_mishaps(&self, members: &[Member], check: &str, sheet: &mut Sheet) {
        let (Some(a), Some(b)) = (members.get(self.ends.0), members.get(self.ends.1)) else {
            return;
        };
        for (side, subject) in [a.subject, b.subject].into_iter().enumerate() {
            if let Some(failure) = &self.unusable[side] {
                sheet.check(check, subject).blocked([Finding::of_failure(
                    subject.clone(),
                    "RDMA",
                    failure,
                )]);
            }
            let changes = self.counters[side].iter().flat_map(|changes| &changes.changed);
            for change in
                changes.filter(|change| is_link_error(&change.name) && change.rise.is_some())
            {
                sheet.check(check, subject).judged([judge_counter(
                    subject.clone(),
                    &change.name,
                    change.rise,
                )]);
            }
        }
        let pair = Subject::pair(a.subject.clone(), b.subject.clone());
        for wrong in
            self.writes.iter().filter_map(|it| Finding::of_faults(&pair, "RDMA write", it.faults))
        {
            sheet.check("data", &pair).judged([wrong]);
        }
    }

    pub fn has_gpu_direct(&self) -> bool {
        self.gpu_memory.iter().all(|end| matches!(end, Some(Ok(_))))
    }
}
