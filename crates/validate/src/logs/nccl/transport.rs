//! Whether NCCL's debug text shows TCP in place of RDMA.

use crate::logs::NCCL_TESTS_METRICS;
use crate::logs::standard::Standard;
use crate::logs::text::{pattern, quote};
use crate::results::{Code, Finding, Severity};

/// `NET/Socket : Using` is no sign: old versions print it and then use InfiniBand.
#[derive(Default)]
pub struct Transport {
    /// A channel goes through a socket.
    used: Option<String>,
    /// Only sockets are available, which does no harm within a node.
    chosen: Option<String>,
    first_host: Option<String>,
    two_hosts: bool,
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
        if !self.two_hosts
            && let Some(end) = pattern!(r":[0-9]+:[0-9]+ \[[0-9]+\] ").find(line)
            && let Some(host) = line[..end.start()].rsplit([' ', ':']).next()
        {
            self.two_hosts = self.first_host.get_or_insert_with(|| quote(host)) != host;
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
