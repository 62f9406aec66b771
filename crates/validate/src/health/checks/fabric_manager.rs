//! Fabric Manager, without which CUDA does not start on a host with NVSwitches.

use fabprov_model::bench::gpu::FabricStatus;

use crate::health::Host;
use crate::{Code, Finding};

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let mut is_waiting = false;
    for (number, gpu) in host.gpus() {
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
    let Ok(machine) = &host.machine else { return };
    if machine.fabric_manager_runs || machine.nvswitches == 0 && !is_waiting {
        return;
    }
    let is_registered = host.gpus().any(|(_, gpu)| gpu.fabric.is_some());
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
}

/// If not, it is either not needed or already reported as broken.
pub fn serves_now(host: &Host) -> bool {
    host.machine.as_ref().is_ok_and(|machine| machine.fabric_manager_runs)
}
