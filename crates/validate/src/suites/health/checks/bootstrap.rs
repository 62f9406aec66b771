//! Whether another host can open a TCP connection to this one, as NCCL and MPI do to start.

use crate::results::{Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {}

pub const CHECK: Check = Check { name: "bootstrap", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    if host.is_alone {
        return Gap::not_applicable("there is no other host to call it");
    }
    host.judge_call(&host.read.bootstrap, found)
}
