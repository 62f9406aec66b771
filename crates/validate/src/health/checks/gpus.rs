//! Each GPU's memory, throttling and settings, from NVML.

use fabprov_model::bench::gpu::{Absent, DriverStatus, GpuStatus};

use crate::gpu::sensor_faults;
use crate::health::Host;
use crate::{Code, Finding};

/// In SuperBench's study of Azure's fleet, most nodes with more than this were slow.
const MANY_REMAPS: u32 = 10;

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Some(Ok(DriverStatus::Working { gpus, .. })) = &host.driver else { return };
    for (number, gpu) in gpus.iter().enumerate() {
        let faults = match gpu {
            Ok(gpu) => [memory(gpu), sensor_faults(&gpu.throttle, None), settings(gpu)].concat(),
            Err(Absent::Lost(why)) => {
                vec![(Code::GPU_MISSING, format!("it is on the PCI bus, but NVML says: {why}"))]
            }
            Err(Absent::Forbidden) => {
                vec![(Code::HEALTH_UNKNOWN, "the login may not open this GPU".to_owned())]
            }
        };
        found.extend(faults.into_iter().map(|(code, why)| host.at_gpu(number, code, why)));
        for why in gpu.iter().flat_map(|gpu| &gpu.unread) {
            found.push(host.at_gpu(number, Code::HEALTH_UNKNOWN, why).fix("check `nvidia-smi -q`"));
        }
    }
}

fn memory(gpu: &GpuStatus) -> Vec<(Code, String)> {
    let mut faults = Vec::new();
    let rows = gpu.rows.unwrap_or_default();
    let counts = format!(
        "{} rows were remapped for corrected errors and {} for uncorrected",
        rows.corrected, rows.uncorrected
    );
    if rows.failed {
        faults.push((Code::GPU_REMAP_FAILED, format!("a remapping failed; {counts}")));
    } else if rows.pending {
        faults.push((Code::GPU_REMAP_PENDING, format!("a remapping is pending; {counts}")));
    } else if rows.corrected.saturating_add(rows.uncorrected) > MANY_REMAPS {
        faults.push((Code::GPU_MANY_REMAPS, counts));
    }
    if let Some(count @ 1..) = gpu.uncorrected_ecc {
        let evidence = format!("{count} uncorrected ECC errors since the driver was loaded");
        faults.push((Code::GPU_ECC_UNCORRECTED, evidence));
    }
    faults
}

fn settings(gpu: &GpuStatus) -> Vec<(Code, String)> {
    let capped = gpu.power_limits.filter(|(enforced, default)| enforced < default);
    let when = |holds: bool, evidence: &str| holds.then(|| evidence.to_owned());
    let faults = [
        (Code::GPU_IN_USE, gpu.processes.first().map(|pid| format!("process {pid} is using it"))),
        (
            Code::GPU_POWER_CAPPED,
            capped.map(|(limit, default)| format!("its limit is {limit} W, not {default} W")),
        ),
        (Code::GPU_MIG_ON, when(gpu.mig_is_on == Some(true), "MIG is on")),
        (Code::GPU_ECC_OFF, when(gpu.ecc_is_on == Some(false), "ECC is off")),
        (
            Code::GPU_PERSISTENCE_OFF,
            when(gpu.persistence_is_on == Some(false), "persistence mode is off"),
        ),
    ];
    faults.into_iter().filter_map(|(code, evidence)| Some((code, evidence?))).collect()
}
