//! GPUs that are missing. It needs only the facts, so it is judged when every other read has failed.

use crate::results::{Finding, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {}

pub const CHECK: Check = Check { name: "gpu-count", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    found.extend(host.node.gpu_count.findings.iter().cloned());
    host.node.gpu_count.judged.clone()
}
