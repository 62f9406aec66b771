//! Whether adapters can reach GPU memory, and CPUs through GDRCopy. The `rdma` suite has the last
//! word, as it registers a real buffer.

use fabprov_host::facts::health::Machine;
use fabprov_host::facts::stack::Peermem;

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;
use crate::symptoms::version::version;

codes! {
    GPUDIRECT_MISSING "gpudirect-missing" Failure
        "adapters cannot reach GPU memory, so traffic goes through the host's"
        "run `modprobe nvidia-peermem` and list it in /etc/modules-load.d, or use the open modules"
    PEERMEM_UNUSABLE "peermem-unusable" Failure
        "the GPU driver was built before OFED was installed, so nvidia-peermem refuses to load"
        "reinstall the GPU driver now that OFED is there, or use the open modules"
    GDRDRV_BROKEN "gdrdrv-broken" Warning
        "gdrdrv was not rebuilt for this kernel and driver, or was never started"
        "rebuild it with DKMS, load it, make /dev/gdrdrv, and confirm with `gdrcopy_sanity`"
}

pub const CHECK: Check = Check { name: "gpudirect", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    host.needs_gpus()?;
    let machine = host.machine()?;
    let Some(driver) = &machine.stack.loaded else { return Gap::not_run("no driver is loaded") };
    let has_dma_buf = machine.stack.is_open
        && version(driver) >= version("515")
        && version(&host.facts.kernel) >= version("5.12");
    // EFA has a module of its own for this, and the `nccl` suite shows whether it works.
    let needs_either = host.node.ports().any(|port| port.pci.is_some() && !port.is_efa());
    if needs_either && !machine.peermem_loaded && !has_dma_buf {
        let lacks = "DMA-BUF needs the open modules from 515 and Linux 5.12";
        found.push(match machine.stack.running.as_ref().and_then(|running| running.peermem) {
            Some(Peermem::Stub) => host.finding(
                Code::PEERMEM_UNUSABLE,
                format!("nvidia-peermem was built with no RDMA interface, and {lacks}"),
            ),
            _ => host.finding(
                Code::GPUDIRECT_MISSING,
                format!("nvidia-peermem is not loaded, and {lacks}"),
            ),
        });
    }
    found.extend(gdrdrv_fault(machine).map(|evidence| host.finding(Code::GDRDRV_BROKEN, evidence)));
    Ok(())
}

/// GDRCopy is optional, so it is a fault only where someone has installed it.
fn gdrdrv_fault(machine: &Machine) -> Option<String> {
    if machine.stack.gdrdrv_loaded {
        let lacks_node = !machine.gdrdrv_has_node && !machine.is_container;
        return lacks_node.then(|| "it is loaded, but /dev/gdrdrv is missing".into());
    }
    let refusal = machine.kernel_log.as_ref().ok().and_then(|log| log.gdrdrv_refusal.as_ref());
    match (refusal, &machine.stack.running) {
        (Some(refusal), _) => Some(format!("the kernel refused it: {refusal}")),
        (None, Some(running)) if running.gdrdrv => Some("it is installed, but not loaded".into()),
        (None, Some(running)) if machine.gdrdrv_source => {
            Some(format!("DKMS has its source, but kernel {} has no module", running.kernel))
        }
        _ => None,
    }
}
