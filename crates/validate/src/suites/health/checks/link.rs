//! Rails that are down, or up at less than their rate.

use crate::results::{Finding, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;
use crate::topology::Rail;

codes! {}

pub const CHECK: Check = Check { name: "link", judge: Judge::Rail(check) };

fn check(_: &Host, rail: &Rail, found: &mut Vec<Finding>) -> Judged {
    rail.judge_link(found)
}
