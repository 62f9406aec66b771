//! Links that flap, are dirty, or lose packets. A counter that rises now is judged as in the `rdma`
//! suite; its history alone is a warning, as nothing says when it was cleared.

use crate::health::Host;
use crate::rdma::counters::judge_counter;
use crate::{Code, Finding, Subject};

const HOUR: f64 = 3600.0;
/// Two losses of the link within this time are a failure in Azure's node health checks.
const FLAP_WINDOW: f64 = 6.0 * HOUR;
/// Drivers log "Link down" as they set a port up.
const SETTLING: f64 = 600.0;

/// The totals above which a counter is worth a word.
const NOTABLE: [(&str, u64); 6] = [
    ("link_downed", 2),
    ("link_error_recovery", 5),
    ("local_link_integrity_errors", 0),
    ("excessive_buffer_overrun_errors", 0),
    ("port_rcv_errors", 100),
    ("port_xmit_discards", 1000),
];
/// InfiniBand's allowed bit error rate.
const SYMBOL_ERRORS_AN_HOUR: f64 = 120.0;

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Ok(machine) = &host.machine else { return };
    let symbol_errors = SYMBOL_ERRORS_AN_HOUR * (machine.uptime_seconds / HOUR).max(1.0);
    let unread = host.links().filter(|(_, link)| !link.errors.contains_key("link_downed"));
    let unread = Vec::from_iter(unread.map(|(port, _)| port.name())).join(" ");
    if !unread.is_empty() {
        found.push(host.finding(Code::RDMA_COUNTERS_UNREAD, unread));
    }
    for (port, link) in host.links() {
        for change in &link.changes {
            let subject = Subject::port(host.name, &port.name());
            found.push(judge_counter(subject, &change.name, change.rise));
        }
        let limits = NOTABLE.into_iter().chain([("symbol_error", symbol_errors as u64)]);
        let high = limits.filter_map(|(name, limit)| {
            let count = link.errors.get(name).filter(|count| **count > limit)?;
            Some(format!("{name} is {count}"))
        });
        let evidence = Vec::from_iter(high).join(", ");
        if !evidence.is_empty() {
            found.push(host.at_port(port, Code::RDMA_ERROR_HISTORY, evidence));
        }
        let since = SETTLING.max(machine.uptime_seconds - FLAP_WINDOW);
        let log = machine.kernel_log.iter().filter_map(|log| log.link_downs.get(&port.name()));
        // The adapter's driver and the RDMA core may both log one loss.
        let mut downs: Vec<_> = log.flatten().filter(|time| **time >= since).collect();
        downs.dedup_by(|later, earlier| **later - **earlier < 1.0);
        if downs.len() >= 2 {
            let evidence = format!("its link went down {} times in the last 6 hours", downs.len());
            found.push(host.at_port(port, Code::RDMA_LINK_FLAPS, evidence));
        }
    }
}
