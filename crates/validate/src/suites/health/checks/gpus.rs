//! Each GPU's memory, throttling and settings, from NVML.

use fabprov_model::bench::gpu::{Absent, DriverStatus, GpuStatus, Recovery};

use crate::results::{Code, Finding, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;
use crate::symptoms::sensors::sensor_faults;

codes! {
    GPU_REMAP_PENDING "gpu-remap-pending" Failure
        "a bad row of memory stays in use until the GPU is reset"
        "reset the GPU with `nvidia-smi -r`, or reboot"
    GPU_REMAP_FAILED "gpu-remap-failed" Failure
        "the GPU has no spare row left for a bad one"
        "have the GPU replaced"
    GPU_NEEDS_RECOVERY "gpu-needs-recovery" Failure
        "after a fault, the driver says that the GPU is not fit for new jobs"
        "end its jobs, then reset it with `nvidia-smi -r` or reboot, as the driver asks"
    GPU_MANY_REMAPS "gpu-many-remaps" Warning
        "weak GPU memory; such GPUs are often slow"
        "run the gpu suite, and have the GPU replaced if the count grows"
    GPU_IN_USE "gpu-in-use" Warning
        "a job is running, so the suites that put load on the host will leave it alone"
        "wait for the job to end"
    GPU_POWER_CAPPED "gpu-power-capped" Warning
        "someone has lowered the limit, which slows the GPU under load"
        "restore it with `nvidia-smi -pl WATTS`"
    GPU_MIG_ON "gpu-mig-on" Warning
        "a GPU that is split has no NVLink, and runs no collective"
        "turn MIG off with `nvidia-smi -mig 0`"
    GPU_ECC_OFF "gpu-ecc-off" Warning
        "memory errors go unseen"
        "turn ECC on with `nvidia-smi -e 1`, and reboot"
    GPU_PERSISTENCE_OFF "gpu-persistence-off" Warning
        "the driver may set the GPU up anew for each job, and forget its error counts"
        "enable nvidia-persistenced with persistence mode on"
}

pub const CHECK: Check = Check { name: "gpu-status", judge: Judge::Gpu(check) };

/// In SuperBench's study of Azure's fleet, most nodes with more than this were slow.
const MANY_REMAPS: u32 = 10;

fn check(host: &Host, number: usize, found: &mut Vec<Finding>) -> Judged {
    if let Some(Ok(DriverStatus::Working { gpus, .. })) = &host.read.driver
        && let Some(Err(absent)) = gpus.get(number)
    {
        found.push(match absent {
            Absent::Lost(why) => host.at_gpu(
                number,
                Code::GPU_MISSING,
                format!("it is on the PCI bus, but NVML says: {why}"),
            ),
            Absent::Forbidden => {
                host.at_gpu(number, Code::HEALTH_UNKNOWN, "the login may not open this GPU")
            }
        });
    }
    let gpu = host.status(number)?;
    let faults = [memory(gpu), sensor_faults(&gpu.throttle, None), settings(gpu)].concat();
    found.extend(faults.into_iter().map(|(code, why)| host.at_gpu(number, code, why)));
    if let Some(action) = gpu.recovery.and_then(recovery_action) {
        found.push(host.at_gpu(
            number,
            Code::GPU_NEEDS_RECOVERY,
            format!("the driver asks for {action}"),
        ));
    }
    for why in &gpu.unread {
        found.push(host.at_gpu(number, Code::HEALTH_UNKNOWN, why).fix("check `nvidia-smi -q`"));
    }
    Ok(())
}

fn recovery_action(recovery: Recovery) -> Option<String> {
    Some(match recovery {
        Recovery::Nothing => return None,
        Recovery::Reset => "a reset of the GPU".into(),
        Recovery::Reboot => "a reboot".into(),
        Recovery::DrainPeerTraffic => "an end to its traffic with other GPUs".into(),
        Recovery::DrainAndReset => "a reset, once its jobs have ended".into(),
        Recovery::Other(number) => format!("recovery action {number}"),
    })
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
