//! ACS, the IOMMU and ATS: they decide whether traffic between devices detours through the CPU.
//! Bare metal wants the first two off. A VM needs them, can't see them, and wants the third.

use std::collections::BTreeSet;

use crate::health::Host;
use crate::{Code, Finding};

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Ok(machine) = &host.machine else { return };
    let (gpus, ports) = (&host.facts.gpus, host.ports());
    let has_peers = gpus.len() > 1 || !gpus.is_empty() && host.has_adapters();
    // Grace needs both on, with particular values.
    if !has_peers || host.facts.arch == "aarch64" {
        return;
    }
    if machine.is_virtual {
        for port in ports {
            let adapter = port.pci.as_ref().and_then(|pci| machine.pci.get(pci));
            // Hypervisors hide the capability, so its absence proves nothing.
            let ats = adapter.and_then(|adapter| adapter.settings.as_ref().ok()?.ats_enabled);
            if ats == Some(false) {
                found.push(host.at_port(port, Code::ATS_OFF, "it has ATS, which is not enabled"));
            }
        }
        return;
    }
    let addresses = gpus.iter().map(|gpu| &gpu.pci).chain(ports.iter().flat_map(|port| &port.pci));
    let (mut redirecting, mut translated) = (BTreeSet::new(), 0);
    for device in addresses.filter_map(|pci| machine.pci.get(pci)) {
        // What reaches a root port has gone to the CPU in any case.
        for address in device.bridges.iter().skip(1) {
            match machine.pci.get(address).map(|bridge| &bridge.settings) {
                Some(Ok(settings)) if settings.acs_redirects == Some(true) => {
                    redirecting.insert(address.as_str());
                }
                Some(Err(why)) => found.push(host.unknown("ACS", why)),
                _ => {}
            }
        }
        match &device.iommu {
            Some(Ok(domain)) if domain.starts_with("DMA") => translated += 1,
            Some(Err(why)) => found.push(
                host.unknown("the IOMMU's mode", why).fix("check /proc/cmdline for `iommu=pt`"),
            ),
            _ => {}
        }
    }
    if !redirecting.is_empty() {
        let bridges = Vec::from_iter(redirecting).join(" ");
        found.push(host.finding(Code::ACS_ON, format!("these bridges redirect: {bridges}")));
    }
    if translated > 0 {
        let evidence = format!("{translated} GPUs and adapters are in a translating domain");
        found.push(host.finding(Code::IOMMU_ON, evidence));
    }
}
