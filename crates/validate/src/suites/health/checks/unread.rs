//! The parts of a host that could not be read at all. The checks that need them stay not run.

use fabprov_model::bench::{Failure, FailureKind, Outcome};

use crate::results::{Finding, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {}

pub const CHECK: Check = Check { name: "readings", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    fn failure<T>(reading: &Option<Outcome<T>>) -> Option<&Failure> {
        reading.as_ref()?.as_ref().err()
    }
    for (what, failure) in [
        ("reading sysfs", failure(&host.read.machine)),
        ("reading the login", failure(&host.read.login)),
        ("reading the GPUs", failure(&host.read.driver)),
        ("reading the ports' MTU", failure(&host.read.mtus)),
    ] {
        let Some(failure) = failure else { continue };
        // A lost host is one finding, however many reads it cut short.
        let what = if failure.kind == FailureKind::Unreachable { "reading the host" } else { what };
        found.push(Finding::of_failure(host.node.subject(), what, failure));
    }
    host.machine()?;
    host.login()?;
    Ok(())
}
