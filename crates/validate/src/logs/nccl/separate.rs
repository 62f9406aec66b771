//! Whether the processes each ran a job of their own, as they do when nccl-tests is built without
//! MPI. Their tables are then printed through one another.

use std::collections::BTreeSet;

use fabprov_fleet::config::host_list;

use crate::logs::standard::Standard;
use crate::logs::text::quote;
use crate::results::{Code, Finding};

const HOSTS_KEPT: usize = 1024;

#[derive(Default)]
pub struct SeparateJobs {
    /// How many jobs have named a rank 0 and not yet ended, and on which hosts.
    running: usize,
    hosts: BTreeSet<String>,
    /// Since the last job began. A job that crashed and one that followed it leave only one footer.
    footers: usize,
    found: Option<(usize, BTreeSet<String>)>,
}

impl SeparateJobs {
    pub fn first_rank(&mut self, host: &str) {
        if self.footers > 0 {
            (self.running, self.footers) = (0, 0);
            self.hosts.clear();
        }
        self.running += 1;
        if self.hosts.len() < HOSTS_KEPT {
            self.hosts.insert(quote(host));
        }
    }

    pub fn footer(&mut self) {
        self.footers += 1;
        if self.footers > 1 && self.running > 1 && self.found.is_none() {
            self.found = Some((self.running, self.hosts.clone()));
        }
    }

    pub fn finding(&self, standard: &Standard) -> Option<Finding> {
        let (count, hosts) = self.found.as_ref()?;
        let hosts = host_list(&Vec::from_iter(hosts));
        let evidence = format!("{count} processes on {hosts} are each rank 0, at the same time");
        Some(standard.finding(Code::LOG_SEPARATE_JOBS, evidence))
    }
}
