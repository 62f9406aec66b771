//! Writes logs in the formats of nccl-tests and DeepEP. The figures are made up.

use std::fmt::Write;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    /// An `error` column, and no root.
    Old,
    /// `#wrong`, and no name.
    Middle,
    New,
    /// With `-I 1 -S 1 -C 1`.
    Wide,
}

pub const ERAS: [Era; 4] = [Era::Old, Era::Middle, Era::New, Era::Wide];

#[derive(Clone, Debug)]
pub struct AllReduce {
    pub era: Era,
    pub gpu: &'static str,
    pub nodes: usize,
    pub gpus: usize,
    /// The largest size is 2 to this power.
    pub power: u32,
    pub busbw: f64,
}

impl Default for AllReduce {
    fn default() -> Self {
        let gpu = "NVIDIA H100 80GB HBM3";
        Self { era: Era::New, gpu, nodes: 2, gpus: 8, power: 33, busbw: 461.25 }
    }
}

impl AllReduce {
    /// Size, time, algbw and busbw. Each halving of the size loses 4%.
    pub fn rows(&self) -> Vec<(usize, f64, f64, f64)> {
        let ranks = (self.nodes * self.gpus) as f64;
        let row = |below: u32| {
            let (bytes, busbw) =
                (1 << (self.power - below), self.busbw * 0.96_f64.powi(below as i32));
            let algbw = if ranks > 1.0 { busbw * ranks / (2.0 * (ranks - 1.0)) } else { 900.0 };
            (bytes, bytes as f64 / algbw / 1e3, algbw, if ranks > 1.0 { busbw } else { 0.0 })
        };
        (0..5).rev().map(row).collect()
    }

    pub fn text(&self) -> String {
        let (old, named) = (self.era == Era::Old, matches!(self.era, Era::New | Era::Wide));
        let mut log = String::new();
        if named {
            log += "# nccl-tests version 2.18.0 nccl-headers=22800 nccl-library=22800\n";
            log += "# Collective test starting: all_reduce_perf\n";
        }
        log += "# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592 step: 2(factor) validation: 1\n";
        log += "#\n# Using devices\n";
        for rank in 0..self.nodes * self.gpus {
            let (node, device, gpu) = (rank / self.gpus, rank % self.gpus, self.gpu);
            let group = if old { "" } else { "Group  0 " };
            writeln!(
                log,
                "#  Rank {rank:2} {group}Pid  70{rank} on  gpu{node} device {device:2} [0x1b] {gpu}"
            )
            .unwrap();
        }
        let (root, columns, more) = match self.era {
            Era::Old => ("", "time algbw busbw error", ""),
            Era::Wide => {
                ("root", "cputime algbw busbw #wrong i_min i_max i_p99 i_cv%", " 7.1 9.3 9.2 1.50")
            }
            _ => ("root", "time algbw busbw #wrong", ""),
        };
        writeln!(log, "#\n#   size   count   type  redop  {root}  {columns}  {columns}").unwrap();
        let (root, check) = if old { ("", "2e-07") } else { ("  -1", "0") };
        let stamp = if self.era == Era::Wide { "  2026-05-04 03:02:01" } else { "" };
        for (bytes, time, algbw, busbw) in self.rows() {
            let group = format!("  {time:7.1}  {algbw:6.2}  {busbw:6.2}  {check:>5}{more}");
            writeln!(log, "  {bytes:12}  {:12}  float  sum{root}{group}{group}{stamp}", bytes / 4)
                .unwrap();
        }
        log += "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 123.456 \n";
        log + if named { "#\n# Collective test concluded: all_reduce_perf\n" } else { "" }
    }
}

fn checks(inputs: &[&str]) -> String {
    let line = |input| {
        format!(
            "[testing] Running with {input}, with top-k (async=True, previous=False) ... passed\n"
        )
    };
    inputs.iter().map(|input| line(input).repeat(8)).collect()
}

const PHASES: [&str; 3] = ["dispatch (FP8)", "dispatch (BF16)", "combine"];

/// `format` is 0 to 2, oldest first. The figures are `rate`, and 1 and 2 more.
pub fn intranode(format: usize, rate: f64) -> String {
    let mut log = "[config] num_tokens=4096, hidden=7168, num_topk=8\n".to_owned();
    log += "[layout] Kernel performance: 0.050 ms\n\n";
    log += &checks(&["BF16", "BF16", "FP8"]);
    let (sweep, best) =
        [(" ", ""), (", avg_t: 800.00 us", ", t: 1.00 us"), (", 800.00 us", ", t: 1.00 us")]
            [format];
    for (more, phase) in PHASES.iter().enumerate() {
        let (rate, mark) = (rate + more as f64, if more == 2 { ":" } else { "," });
        writeln!(log, "[tuning] SMs 24, NVL chunk default: 999.00 GB/s (NVL){sweep}").unwrap();
        writeln!(
            log,
            "[tuning] Best {phase}: SMs 24, NVL chunk 8{mark} {rate:.2} GB/s (NVL){best}"
        )
        .unwrap();
    }
    log
}

/// On two nodes.
pub fn internode(format: usize, rate: f64) -> String {
    let mut log =
        "[config] num_tokens=4096, hidden=7168, num_topk_groups=2, num_topk=8\n".to_owned();
    log += &checks(&["BF16", "BF16", "FP8", "FP8"][..if format == 2 { 4 } else { 3 }]);
    let times = [":", ", transmit: 900.00 us, notify: 80.00 us, BW:", ": 80 + 900 us,"][format];
    let chunks = "SMs 24, NVL chunk 8, RDMA chunk 16";
    for (more, phase) in PHASES.iter().enumerate() {
        let (rate, nvlink) = (rate + more as f64, (rate + more as f64) * 3.27);
        writeln!(log, "[tuning] {chunks}{times} 1.00 GB/s (RDMA), 3.27 GB/s (NVL) ").unwrap();
        let times = if (format, more) == (2, 2) { ", 80.10 + 900.00 us," } else { times };
        writeln!(
            log,
            "[tuning] Best {phase}: {chunks}{times} {rate:.2} GB/s (RDMA), {nvlink:.2} GB/s (NVL)"
        )
        .unwrap();
    }
    log
}

/// Each rank is 0.01 faster than the one before.
pub fn low_latency(ranks: std::ops::Range<usize>, rate: f64, late: bool) -> String {
    let mut log = "Allocating buffer size: 2000.5 MB ...\n".to_owned();
    for rank in ranks.clone().rev() {
        let (rate, time) = (rate + (rank - ranks.start) as f64 / 100.0, 22_050.0 / rate);
        writeln!(log, "[rank {rank}] Dispatch + combine bandwidth: {rate:.2} GB/s, avg_t={time:.2} us, min_t=1.00 us, max_t=2.00 us").unwrap();
    }
    for rank in ranks.clone() {
        writeln!(log, "[rank {rank}] Dispatch bandwidth: 1.50 GB/s, avg_t=5000.00 us | Combine bandwidth: 380.00 GB/s, avg_t=38.00 us").unwrap();
    }
    let time = if late { "20.00 + 10.00" } else { "30.00" };
    for rank in ranks {
        writeln!(
            log,
            "[rank {rank}] Dispatch send/recv time: {time} us | Combine send/recv time: {time} us"
        )
        .unwrap();
    }
    log
}
