//! Whether NCCL's debug text shows TCP in place of RDMA, or RDMA without GPUDirect.

use std::collections::BTreeMap;

use fabprov_fleet::config::host_list;

use crate::logs::NCCL_TESTS_METRICS;
use crate::logs::errors;
use crate::logs::report::Report;
use crate::logs::standard::Standard;
use crate::logs::text::{pattern, quote};
use crate::results::{Code, Finding, Severity};

const HOSTS_KEPT: usize = 20_000;

/// `NET/Socket : Using` is no sign: old versions print it and then use InfiniBand.
#[derive(Default)]
pub struct Transport {
    /// A channel goes through a socket.
    used: Option<String>,
    /// Only sockets are available, which does no harm within a node.
    chosen: Option<String>,
    first_host: Option<String>,
    two_hosts: bool,
    /// Of each host with channels over RDMA, whether any of them uses GPUDirect.
    gpudirect: BTreeMap<String, bool>,
}

impl Transport {
    pub fn line(&mut self, line: &str) {
        if self.used.is_none() {
            self.used =
                pattern!("via NET/Socket(?:/[0-9]+)?").find(line).map(|text| quote(text.as_str()));
        }
        if self.chosen.is_none() {
            let signs = pattern!("Using network Socket|Failed to open libibverbs");
            self.chosen = signs.find(line).map(|text| quote(text.as_str()));
        }
        if line.contains("via NET/")
            && !line.contains("via NET/Socket")
            && self.gpudirect.len() < HOSTS_KEPT
            && let Some(host) = errors::host(line)
        {
            *self.gpudirect.entry(host).or_default() |= line.contains("/GDRDMA");
        }
        if !self.two_hosts
            && let Some(end) = pattern!(r":[0-9]+:[0-9]+ \[[0-9]+\] ").find(line)
            && let Some(host) = line[..end.start()].rsplit([' ', ':']).next()
        {
            self.two_hosts = self.first_host.get_or_insert_with(|| quote(host)) != host;
        }
    }

    /// It explains a slow run. In any other, it is told only where the hosts differ.
    pub fn judge_gpudirect(&self, standard: &Standard, found: &mut Report) {
        let lacking = self.gpudirect.iter().filter(|(_, is_used)| !**is_used);
        let lacking: Vec<_> = lacking.map(|(host, _)| host).collect();
        if lacking.is_empty() {
            return;
        }
        let what = format!("no channel of {} uses GPUDirect RDMA", host_list(&lacking));
        let (cause, fix) = Code::LOG_NO_GPUDIRECT.advice();
        for slow in found.findings.iter_mut().filter(|it| it.code == Code::NCCL_SLOW) {
            (slow.cause, slow.fix) = (format!("{what}, so {cause}"), fix.to_owned());
        }
        if !found.has(Code::NCCL_SLOW) && lacking.len() < self.gpudirect.len() {
            found.add(standard.finding(Code::LOG_NO_GPUDIRECT, what));
        }
    }

    pub fn shows_two_hosts(&self) -> bool {
        self.two_hosts
    }

    pub fn sockets(&self, across_nodes: bool) -> Option<&str> {
        self.used.as_deref().or(self.chosen.as_deref().filter(|_| across_nodes))
    }
}

/// A user who sets floors may have no RDMA, and has said what speed will do.
pub fn finding(sign: &str, standard: &Standard) -> Finding {
    let finding = standard.finding(Code::LOG_SOCKETS, format!("NCCL says `{sign}`"));
    let own = NCCL_TESTS_METRICS.iter().any(|&metric| standard.floors.get(metric, None).is_some());
    if own { Finding { severity: Severity::Warning, ..finding } } else { finding }
}
