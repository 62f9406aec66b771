//! ACS, the IOMMU and ATS: they decide whether traffic between devices detours through the CPU.
//! Bare metal wants the first two off. A VM needs them, can't see them, and wants the third.

use std::collections::BTreeSet;

use fabprov_host::facts::gpus::Gpu;

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    ACS_ON "acs-on" Failure
        "traffic between GPUs and adapters detours through the CPU"
        "turn ACS off in the BIOS, or run `setpci -s BRIDGE ECAP_ACS+0x6.w=0000` at every boot"
    IOMMU_ON "iommu-on" Failure
        "the IOMMU translates peer-to-peer traffic, which slows or breaks it"
        "boot with `iommu=pt`, or with the IOMMU off"
    ATS_OFF "ats-off" Warning
        "in a VM, RDMA to GPU memory then detours through the CPU"
        "ask the provider to enable ATS; the rdma suite shows what it costs"
}

pub const CHECK: Check = Check { name: "isolation", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let (gpus, ports) = (&host.facts.gpus, host.node.ports());
    let has_peers = gpus.len() > 1 || !gpus.is_empty() && host.node.has_adapters();
    if !has_peers {
        return Gap::not_applicable("it has no two devices that talk to each other");
    }
    if gpus.iter().any(Gpu::is_on_grace) {
        return Gap::not_applicable("Grace needs ACS and its IOMMU on, so they are not judged");
    }
    let machine = host.machine()?;
    if machine.is_virtual {
        for port in ports {
            let adapter = port.pci.as_ref().and_then(|pci| machine.pci.get(pci));
            // Hypervisors hide the capability, so its absence proves nothing.
            let ats = adapter.and_then(|adapter| adapter.settings.as_ref().ok()?.ats_enabled);
            if ats == Some(false) {
                found.push(host.at_port(port, Code::ATS_OFF, "it has ATS, which is not enabled"));
            }
        }
        return Gap::not_applicable("a VM cannot see its host's ACS and IOMMU");
    }
    let addresses = gpus.iter().map(|gpu| &gpu.pci).chain(ports.flat_map(|port| &port.pci));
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
    Ok(())
}
