//! Fabric Manager, without which CUDA does not start on a host with NVSwitches.

use fabprov_model::bench::gpu::FabricStatus;

use crate::results::{Code, Finding, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    FABRIC_MANAGER_MISMATCH "fabric-manager-mismatch" Failure
        "Fabric Manager starts only with a driver of exactly its own version"
        "install the matching version, hold it, and restart nvidia-fabricmanager"
    FABRIC_NOT_READY "fabric-not-ready" Failure
        "the NVSwitches are not set up, so CUDA fails with error 802"
        "install and enable nvidia-fabricmanager (on B200, nvlsm too), and read its journal"
}

pub const CHECK: Check = Check { name: "fabric-manager", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    host.needs_gpus()?;
    let mut is_waiting = false;
    for (number, gpu) in host.readable_gpus() {
        let state = match &gpu.fabric {
            Some(FabricStatus::NotStarted) => "has not started".to_owned(),
            Some(FabricStatus::InProgress) => "is still in progress".to_owned(),
            Some(FabricStatus::Failed(why)) => format!("failed: {why}"),
            Some(FabricStatus::Ready(_)) | None => continue,
        };
        is_waiting = true;
        let evidence = format!("its registration with the NVLink fabric {state}");
        found.push(host.at_gpu(number, Code::FABRIC_NOT_READY, evidence));
    }
    // Where no switch shows, as on GB200 or a share of a host, the manager runs elsewhere.
    let machine = host.machine()?;
    let all_read = (0..host.node.gpus()).try_for_each(|gpu| host.status(gpu).map(drop));
    if machine.fabric_manager_runs || machine.nvswitches == 0 && !is_waiting {
        return all_read;
    }
    let is_registered = host.readable_gpus().any(|(_, gpu)| gpu.fabric.is_some());
    let switches = format!("{} NVSwitches", machine.nvswitches);
    found.extend(match (&machine.stack.fabric_manager, &machine.stack.loaded) {
        (Some(version), Some(driver)) if version != driver => Some(host.finding(
            Code::FABRIC_MANAGER_MISMATCH,
            format!("Fabric Manager is {version}, but driver {driver} is loaded"),
        )),
        _ if is_waiting || machine.is_container && is_registered => None,
        _ if machine.is_container => {
            Some(host.unknown("Fabric Manager", "a container does not show the host's processes"))
        }
        (Some(_), _) => Some(host.finding(
            Code::FABRIC_NOT_READY,
            format!("it has {switches}, and Fabric Manager is not running"),
        )),
        (None, _) => Some(host.finding(
            Code::FABRIC_NOT_READY,
            format!("it has {switches}, and Fabric Manager is not installed"),
        )),
    });
    all_read
}
