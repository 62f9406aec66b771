//! The four runs that the suite makes of DeepEP's three scripts.

use super::settings::Choice;
use crate::validate::logs::{Kind, LowLatencyPath};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Intranode,
    /// As shipped. On one node its kernels use NVLink, so it says nothing about IBGDA.
    LowLatencyNvlink,
    LowLatencyIbgda,
    Internode,
}

impl Test {
    pub const ON_ONE_HOST: [Self; 3] =
        [Self::Intranode, Self::LowLatencyNvlink, Self::LowLatencyIbgda];

    /// Fit for a file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Intranode => "intranode",
            Self::LowLatencyNvlink => "low-latency-nvlink",
            Self::LowLatencyIbgda => "low-latency-ibgda",
            Self::Internode => "internode",
        }
    }

    pub fn choice(self) -> Choice {
        match self {
            Self::Intranode => Choice::Intranode,
            Self::LowLatencyNvlink | Self::LowLatencyIbgda => Choice::LowLatency,
            Self::Internode => Choice::Internode,
        }
    }

    pub fn script(self) -> &'static str {
        match self.choice() {
            Choice::Intranode => "test_intranode.py",
            Choice::LowLatency => "test_low_latency.py",
            Choice::Internode => "test_internode.py",
        }
    }

    pub fn kind(self) -> Kind {
        match self.choice() {
            Choice::Intranode => Kind::Intranode,
            Choice::LowLatency => Kind::LowLatency,
            Choice::Internode => Kind::Internode,
        }
    }

    pub fn path(self) -> Option<LowLatencyPath> {
        match self {
            Self::LowLatencyNvlink => Some(LowLatencyPath::Nvlink),
            Self::LowLatencyIbgda => Some(LowLatencyPath::Ibgda),
            Self::Intranode | Self::Internode => None,
        }
    }

    pub fn uses_adapters(self) -> bool {
        matches!(self, Self::LowLatencyIbgda | Self::Internode)
    }
}
