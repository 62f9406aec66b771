//! The codes of findings, but for those that one health check raises: they are in its file.

use super::code::{Code, Severity};

/// One table of docs/findings.md.
pub struct Topic {
    pub title: &'static str,
    pub codes: &'static [Code],
}

macro_rules! topics {
    ($($module:ident $title:literal,)*) => {
        $(mod $module;)*
        pub const TOPICS: &[Topic] = &[$(Topic { title: $title, codes: $module::CODES },)*];
    };
}

topics! {
    common "Any suite",
    gpu "gpu",
    rdma "rdma",
    fabric "Cables and switches",
    schedulers "nccl-tests, Slurm and Kubernetes",
    nccl "nccl",
    deepep "deepep",
    logs "Logs of nccl-tests and DeepEP",
    baseline "Baselines and waivers",
}

pub fn shared() -> impl Iterator<Item = Code> {
    TOPICS.iter().flat_map(|topic| topic.codes).copied()
}

/// Causes come before their symptoms: a lost host, then what `health` finds, then the rest as listed.
pub(super) fn rank(code: Code) -> usize {
    // A log's failures share a rank, and so stay in the order in which they happened.
    let is_of_a_log = code.severity() == Severity::Failure && logs::CODES.contains(&code);
    let code = if is_of_a_log { Code::TEST_CRASHED } else { code };
    match shared().position(|listed| listed == code) {
        Some(position) if position < common::CODES.len() => position,
        Some(position) => position + 1,
        None => common::CODES.len(),
    }
}
