//! The parts of a host that could not be read at all.

use fabprov_model::bench::FailureKind;

use crate::health::Host;
use crate::{Finding, Subject};

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let driver = host.driver.as_ref().and_then(|driver| driver.as_ref().err());
    let mtus = host.mtus.as_ref().and_then(|mtus| mtus.as_ref().err());
    for (what, failure) in [
        ("reading sysfs", host.machine.as_ref().err()),
        ("reading the login", host.login.as_ref().err()),
        ("reading the GPUs", driver),
        ("reading the ports' MTU", mtus),
    ] {
        let Some(failure) = failure else { continue };
        // A lost host is one finding, however many reads it cut short.
        let what = if failure.kind == FailureKind::Unreachable { "reading the host" } else { what };
        found.push(Finding::of_failure(Subject::host(host.name), what, failure));
    }
}
