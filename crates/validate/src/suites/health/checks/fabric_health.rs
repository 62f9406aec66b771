//! The NVLink fabric's own account of its health, which Blackwell GPUs give.

use fabprov_model::bench::gpu::FabricHealth;

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    FABRIC_UNHEALTHY "fabric-unhealthy" Failure
        "the NVLink fabric does not serve this GPU in full"
        "read the logs of Fabric Manager or NMX, and have the links and the switch trays checked"
}

pub const CHECK: Check = Check { name: "fabric-health", judge: Judge::Gpu(check) };

fn check(host: &Host, number: usize, found: &mut Vec<Finding>) -> Judged {
    let health = host.status(number)?.fabric_health;
    if health == FabricHealth::default() {
        return Gap::not_applicable("its driver reports no health of an NVLink fabric");
    }
    let faults = health.faults();
    if !faults.is_empty() {
        found.push(host.at_gpu(number, Code::FABRIC_UNHEALTHY, faults.join("; ")));
    }
    Ok(())
}
