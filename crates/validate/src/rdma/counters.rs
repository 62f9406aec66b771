//! What the ports' error counters showed over all rounds.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::bench::rdma::{Changes, CounterChange};

use crate::{Code, Finding, Subject};

#[derive(Default)]
pub(super) struct Tally {
    /// By port and counter.
    rises: BTreeMap<(Subject, String), Option<u64>>,
    unread: BTreeSet<Subject>,
}

impl Tally {
    pub fn add(&mut self, port: &Subject, changes: Changes, path_passed: bool) {
        if changes.link_unread {
            self.unread.insert(port.clone());
        }
        for CounterChange { name, rise } in changes.changed {
            // A good port retransmits to a bad peer, so loss counts only where the path passed.
            if path_passed || is_link_error(&name) {
                let total = self.rises.entry((port.clone(), name)).or_default();
                *total = rise.map(|rise| rise.saturating_add(total.unwrap_or(0))).or(*total);
            }
        }
    }

    pub fn findings(self) -> impl Iterator<Item = Finding> {
        let unread = self.unread.first().map(|example| {
            let evidence = format!("{} ports, such as {example}", self.unread.len());
            Finding::new(Code::RDMA_COUNTERS_UNREAD, Subject::Fleet, evidence)
        });
        let rises = self.rises.into_iter();
        rises.map(|((port, name), rise)| judge_counter(port, &name, rise)).chain(unread)
    }
}

/// A counter with no `rise` has stopped at its maximum.
pub fn judge_counter(subject: Subject, name: &str, rise: Option<u64>) -> Finding {
    let Some(rise) = rise else {
        return Finding::new(Code::RDMA_COUNTERS, subject, format!("{name} is at its maximum"));
    };
    // One symbol error in a short test may be within the allowed 120 an hour.
    let fatal = is_link_error(name) && (rise > 1 || name != "symbol_error");
    let code = if fatal { Code::RDMA_LINK_ERRORS } else { Code::RDMA_COUNTERS };
    Finding::new(code, subject, format!("{name} rose by {rise} during the test"))
}

fn is_link_error(counter: &str) -> bool {
    let fatal = [
        "link_downed",
        "symbol_error",
        "local_link_integrity_errors",
        "excessive_buffer_overrun_errors",
    ];
    fatal.contains(&counter)
}
