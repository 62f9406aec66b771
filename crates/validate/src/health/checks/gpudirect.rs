//! Whether adapters can reach GPU memory, and CPUs through GDRCopy. The `rdma` suite has the last
//! word, as it registers a real buffer.

use fabprov_host::facts::health::Machine;
use fabprov_host::facts::stack::Peermem;

use super::version;
use crate::health::Host;
use crate::{Code, Finding};

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Ok(machine) = &host.machine else { return };
    let Some(driver) = machine.stack.loaded.as_ref().filter(|_| !host.facts.gpus.is_empty()) else {
        return;
    };
    let has_dma_buf = machine.stack.is_open
        && version(driver) >= version("515")
        && version(&host.facts.kernel) >= version("5.12");
    if host.has_adapters() && !machine.peermem_loaded && !has_dma_buf {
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
