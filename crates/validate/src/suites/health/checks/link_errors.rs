//! Links that flap, are dirty, or lose packets. A counter that rises now is judged as in the `rdma`
//! suite; its history alone is a warning, as nothing says when it was cleared.

use crate::results::{Code, Finding, Gap, Judged, Subject};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;
use crate::symptoms::counters::judge_counter;
use crate::topology::Rail;

codes! {
    RDMA_LINK_FLAPS "rdma-link-flaps" Failure
        "a dirty or failing cable or optic"
        "have it cleaned or replaced"
    RDMA_ERROR_HISTORY "rdma-error-history" Warning
        "the link has been noisy or congested at some time since its counters were cleared"
        "run the rdma suite, which fails the port if they rise"
}

pub const CHECK: Check = Check { name: "link-errors", judge: Judge::Rail(check) };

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

fn check(host: &Host, rail: &Rail, found: &mut Vec<Finding>) -> Judged {
    let (machine, port, link) = (host.machine()?, rail.port, host.link(rail.port)?);
    let symbol_errors = SYMBOL_ERRORS_AN_HOUR * (machine.uptime_seconds / HOUR).max(1.0);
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
    if !link.errors.contains_key("link_downed") {
        if let Some(reason) = port.hides_link_counters() {
            return Gap::not_applicable(reason);
        }
        found.push(host.at_port(port, Code::RDMA_COUNTERS_UNREAD, "it has no link_downed"));
    }
    Ok(())
}
