//! What the suites measure. The names are keys in profiles, settings and stored runs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    HbmRead,
    HbmWrite,
    HbmCopy,
    PatternTest,
    HostToDevice,
    DeviceToHost,
    Gemm,
    /// Only in a soak.
    GemmFp8,
    PeerCopy,
    RdmaWriteGpu,
    RdmaWriteHost,
    RdmaLatencyP50,
    RdmaLatencyP99,
    NodeAllReduce,
    NodeAllToAll,
    /// Across two nodes, where NCCL's trees beat what the adapters carry.
    PairAllReduce,
    /// Across three nodes or more.
    FleetAllReduce,
    RingAllReduce,
    FleetAllToAll,
    /// Across more GPUs than one NVLink domain holds.
    CrossDomainAllReduce,
    /// Of a collective, or a placement, that has no metric of its own.
    Busbw,
    /// nccl-tests' mean over all sizes. It depends on their range, so it is never judged.
    AverageBusbw,
    IntranodeDispatchFp8,
    IntranodeDispatchBf16,
    IntranodeCombine,
    InternodeDispatchFp8,
    InternodeDispatchBf16,
    InternodeCombine,
    LowLatencyNvlink,
    LowLatencyIbgda,
    /// Over a path that the log does not show.
    LowLatency,
    /// DeepEP V2, between nodes.
    ScaleOut,
    /// DeepEP V2, over NVLink.
    ScaleUp,
}

impl Metric {
    /// As in profiles and settings.
    pub fn key(self) -> String {
        let mut key = String::new();
        for letter in format!("{self:?}").chars() {
            if letter.is_ascii_uppercase() && !key.is_empty() {
                key.push('_');
            }
            key.push(letter.to_ascii_lowercase());
        }
        key
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::HbmRead => "HBM read",
            Self::HbmWrite => "HBM write",
            Self::HbmCopy => "HBM copy",
            Self::PatternTest => "pattern test",
            Self::HostToDevice => "host to device",
            Self::DeviceToHost => "device to host",
            Self::Gemm => "bf16 GEMM",
            Self::GemmFp8 => "FP8 GEMM",
            Self::PeerCopy => "GPU to GPU",
            Self::RdmaWriteGpu => "RDMA write, GPU memory",
            Self::RdmaWriteHost => "RDMA write, host memory",
            Self::RdmaLatencyP50 => "RDMA latency p50",
            Self::RdmaLatencyP99 => "RDMA latency p99",
            Self::NodeAllReduce => "all-reduce busbw, one node",
            Self::NodeAllToAll => "all-to-all busbw, one node",
            Self::PairAllReduce => "all-reduce busbw, two nodes",
            Self::FleetAllReduce => "all-reduce busbw, all nodes",
            Self::RingAllReduce => "Ring all-reduce busbw, all nodes",
            Self::FleetAllToAll => "all-to-all busbw, all nodes",
            Self::CrossDomainAllReduce => "all-reduce busbw, across NVLink domains",
            Self::Busbw => "busbw",
            Self::AverageBusbw => "busbw, mean of all sizes",
            Self::IntranodeDispatchFp8 => "DeepEP intranode dispatch, FP8",
            Self::IntranodeDispatchBf16 => "DeepEP intranode dispatch, BF16",
            Self::IntranodeCombine => "DeepEP intranode combine",
            Self::InternodeDispatchFp8 => "DeepEP internode dispatch, FP8",
            Self::InternodeDispatchBf16 => "DeepEP internode dispatch, BF16",
            Self::InternodeCombine => "DeepEP internode combine",
            Self::LowLatencyNvlink => "DeepEP low-latency over NVLink",
            Self::LowLatencyIbgda => "DeepEP low-latency over IBGDA",
            Self::LowLatency => "DeepEP low-latency, path unknown",
            Self::ScaleOut => "DeepEP V2 between nodes",
            Self::ScaleUp => "DeepEP V2 over NVLink",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Gemm | Self::GemmFp8 => "TFLOP/s",
            Self::RdmaWriteGpu | Self::RdmaWriteHost => "Gb/s",
            Self::RdmaLatencyP50 | Self::RdmaLatencyP99 => "µs",
            _ => "GB/s",
        }
    }

    /// For these a "floor" is a ceiling.
    pub fn lower_is_better(self) -> bool {
        matches!(self, Self::RdmaLatencyP50 | Self::RdmaLatencyP99)
    }
}
