//! Whether another host can reach the port on which DeepEP's ranks meet.

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {}

pub const CHECK: Check = Check { name: "rendezvous", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    if host.is_alone {
        return Gap::not_applicable("there is no other host to call it");
    }
    host.login()?;
    if !host.read.has_deepep() {
        return Gap::not_applicable("it has no DeepEP");
    }
    if host.read.runs_a_job() {
        let evidence = "the rendezvous port was not tried, as a running job may need it";
        found.push(
            host.finding(Code::BUSY, evidence).fix("run the suite again when the job has ended"),
        );
        return Ok(());
    }
    host.judge_call(&host.read.rendezvous, found)
}
