//! The loaded driver against what is on disk, now and at the next boot.

use fabprov_host::facts::stack::{Stack, Stale};
use fabprov_model::bench::gpu::DriverStatus;

use crate::results::{Code, Finding, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    DRIVER_NOT_LOADED "driver-not-loaded" Failure
        "no driver is installed for this kernel, or it refused to load"
        "run `modprobe nvidia` and read `dmesg`; after a kernel upgrade, run `dkms autoinstall`"
    DRIVER_MISMATCH "driver-mismatch" Failure
        "the driver's packages were upgraded while the old module stayed loaded"
        "reboot; then hold the packages, and keep them from unattended upgrades"
    DRIVER_STALE "driver-stale" Warning
        "an upgrade is half done: the host works now, but will differ after its next boot"
        "install every part at one version, run `dkms autoinstall -k KERNEL`, then reboot"
}

pub const CHECK: Check = Check { name: "driver", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let refused = matches!(host.read.driver, Some(Ok(DriverStatus::Mismatched)));
    let stack = host.machine().map(|machine| machine.stack.clone()).unwrap_or_default();
    let mismatch = mismatch(host, &stack).or_else(|| {
        let evidence = "NVML says: driver/library version mismatch";
        refused.then(|| host.finding(Code::DRIVER_MISMATCH, evidence))
    });
    if host.facts.nvidia.driver.is_none() && !host.facts.gpus.is_empty() {
        let evidence = match &stack.running {
            Some(running) if running.nvidia.is_none() => {
                format!("kernel {} has no nvidia module", running.kernel)
            }
            _ => "the nvidia module is not loaded".to_owned(),
        };
        found.push(host.finding(Code::DRIVER_NOT_LOADED, evidence));
    }
    for stale in stack.stale() {
        let is_told = match &stale {
            Stale::Loaded { .. } | Stale::Library { .. } => mismatch.is_some(),
            // One that does not run is either not needed, or reported as broken.
            Stale::FabricManager { .. } => !host.machine().is_ok_and(|it| it.fabric_manager_runs),
            Stale::NoModule { .. } | Stale::NoGdrdrv { .. } => false,
        };
        if !is_told {
            found.push(host.finding(Code::DRIVER_STALE, stale));
        }
    }
    found.extend(mismatch);
    host.machine().map(drop)
}

fn mismatch(host: &Host, stack: &Stack) -> Option<Finding> {
    let loaded = stack.loaded.as_ref()?;
    let (name, version) = stack.libraries.iter().find(|(_, version)| *version != loaded)?;
    let evidence = format!("driver {loaded} is loaded, but {name} is {version}");
    let finding = host.finding(Code::DRIVER_MISMATCH, evidence);
    Some(match stack.installed().filter(|installed| installed != version) {
        Some(installed) => finding.fix(format!(
            "the module on disk is {installed}, so a reboot alone will not do: \
             install it and the libraries at one version, then reboot"
        )),
        None => finding,
    })
}
