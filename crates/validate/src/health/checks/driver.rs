//! The loaded driver against what is on disk, now and at the next boot.

use fabprov_host::facts::stack::{Stack, Stale};
use fabprov_model::bench::gpu::DriverStatus;

use crate::health::Host;
use crate::{Code, Finding};

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let refused = matches!(host.driver, Some(Ok(DriverStatus::Mismatched)));
    let stack = host.machine.as_ref().map(|machine| machine.stack.clone()).unwrap_or_default();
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
            Stale::FabricManager { .. } => !super::fabric_manager::serves_now(host),
            Stale::NoModule { .. } | Stale::NoGdrdrv { .. } => false,
        };
        if !is_told {
            found.push(host.finding(Code::DRIVER_STALE, stale));
        }
    }
    found.extend(mismatch);
    match host.machine.as_ref().ok().and_then(|machine| machine.initramfs.as_ref()) {
        Some(Ok(Some(why))) => found.push(host.finding(Code::INITRAMFS_BROKEN, why)),
        Some(Err(why)) => found.push(host.unknown("the initramfs", why)),
        Some(Ok(None)) | None => {}
    }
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
