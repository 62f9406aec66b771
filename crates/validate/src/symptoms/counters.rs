//! What a change of a port's error counter means.

use crate::results::{Code, Finding, Subject};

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

pub fn is_link_error(counter: &str) -> bool {
    let fatal = [
        "link_downed",
        "symbol_error",
        "local_link_integrity_errors",
        "excessive_buffer_overrun_errors",
    ];
    fatal.contains(&counter)
}
