//! The runs that the suite makes of DeepEP's scripts. V1 has three scripts, and V2 one for all.

use fabprov_host::facts::health::Generation;

use super::settings::Choice;
use crate::logs::{Kind, LowLatencyPath};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Test {
    /// One process on a host's only GPU. It proves the build, and crosses no link.
    OneGpu,
    Intranode,
    /// As shipped. On one node its kernels use NVLink, so it says nothing about IBGDA.
    LowLatencyNvlink,
    LowLatencyIbgda,
    Internode,
}

impl Test {
    pub const ALL: [Self; 5] = [
        Self::OneGpu,
        Self::Intranode,
        Self::LowLatencyNvlink,
        Self::LowLatencyIbgda,
        Self::Internode,
    ];

    /// Fit for a file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::OneGpu => "one-gpu",
            Self::Intranode => "intranode",
            Self::LowLatencyNvlink => "low-latency-nvlink",
            Self::LowLatencyIbgda => "low-latency-ibgda",
            Self::Internode => "internode",
        }
    }

    pub fn choice(self, generation: Generation) -> Choice {
        match self {
            Self::OneGpu if generation.is_v2() => Choice::Intranode,
            Self::Intranode => Choice::Intranode,
            Self::OneGpu | Self::LowLatencyNvlink | Self::LowLatencyIbgda => Choice::LowLatency,
            Self::Internode => Choice::Internode,
        }
    }

    /// Under `tests/`.
    pub fn script(self, generation: Generation) -> &'static str {
        generation.v2_test().unwrap_or(match self.choice(generation) {
            Choice::Intranode => "test_intranode.py",
            Choice::LowLatency => "test_low_latency.py",
            Choice::Internode => "test_internode.py",
        })
    }

    pub fn kind(self, generation: Generation) -> Kind {
        match self.choice(generation) {
            _ if generation.is_v2() => Kind::DeepepV2,
            Choice::Intranode => Kind::Intranode,
            Choice::LowLatency => Kind::LowLatency,
            Choice::Internode => Kind::Internode,
        }
    }

    pub fn path(self) -> Option<LowLatencyPath> {
        match self {
            Self::LowLatencyNvlink => Some(LowLatencyPath::Nvlink),
            Self::LowLatencyIbgda => Some(LowLatencyPath::Ibgda),
            Self::OneGpu | Self::Intranode | Self::Internode => None,
        }
    }

    pub fn uses_adapters(self) -> bool {
        matches!(self, Self::LowLatencyIbgda | Self::Internode)
    }
}
