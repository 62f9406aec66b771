//! The PCIe links of GPUs and adapters, and of the switches above them.

use fabprov_host::facts::gpus::Gpu;
use fabprov_host::facts::health::{Machine, PciDevice};

use crate::results::{Code, Finding, Judged, Subject, figure};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    PCIE_LINK "pcie-link" Failure
        "a badly seated card or riser, or a slot that is too slow"
        "power-cycle the host; if the link stays so, have the card reseated or replaced"
    PCIE_ERRORS "pcie-errors" Warning
        "a noisy PCIe link"
        "run the gpu suite, and have the card reseated if the counts rise"
    PCIE_READ_REQUEST "pcie-read-request" Warning
        "small reads can keep the adapter under its line rate"
        "run `setpci -s ADAPTER CAP_EXP+8.w=5000:7000` at every boot"
    PCIE_POWER_LOW "pcie-power-low" Warning
        "the slot offers the adapter less power than it asks for; many healthy servers say so, but it may turn its optics off"
        "if the port is down or flaps, update the BIOS and the adapter's firmware, or move the card"
}

pub const CHECK: Check = Check { name: "pcie", judge: Judge::Host(check) };

/// A few corrected errors come with every link's training.
const NOTABLE_ERRORS: u64 = 100;
const FULL_READ_REQUEST: u32 = 4096;

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let machine = host.machine()?;
    let gpus = host.facts.gpus.iter().enumerate();
    for (number, gpu) in gpus {
        path(host, machine, &gpu.pci, Subject::gpu(host.name, number), found);
    }
    for port in host.node.ports() {
        let Some(pci) = &port.pci else { continue };
        path(host, machine, pci, Subject::port(host.name, &port.name()), found);
        if let Some(message) =
            machine.kernel_log.as_ref().ok().and_then(|log| log.low_power.get(pci))
        {
            found.push(host.at_port(port, Code::PCIE_POWER_LOW, message));
        }
        // A VM's links are made up, and its settings are not its own.
        let Some(adapter) = machine.pci.get(pci).filter(|_| !machine.is_virtual) else { continue };
        let too_small = adapter.link.zip(port.rate_gbps).filter(|(link, rate)| link.gbps() < *rate);
        // On Grace, Data Direct takes the traffic over another link.
        let too_small = too_small.filter(|_| !host.facts.gpus.iter().any(Gpu::is_on_grace));
        let too_small = too_small.map(|(link, rate)| {
            format!("its PCIe link, {link}, is too slow for its {} Gb/s", figure(rate))
        });
        let fault = downtrained(machine, adapter).map(|how| format!("its PCIe link {how}"));
        found.extend(fault.or(too_small).map(|why| host.at_port(port, Code::PCIE_LINK, why)));
        let bytes = adapter.settings.as_ref().ok().and_then(|settings| settings.max_read_request);
        if let Some(bytes) = bytes.filter(|bytes| *bytes < FULL_READ_REQUEST) {
            let evidence = format!("its largest read request is {bytes}, not {FULL_READ_REQUEST}");
            found.push(host.at_port(port, Code::PCIE_READ_REQUEST, evidence));
        }
    }
    Ok(())
}

/// The errors of a device and of its bridges, and the links between those bridges.
fn path(host: &Host, machine: &Machine, pci: &str, subject: Subject, found: &mut Vec<Finding>) {
    let Some(end) = machine.pci.get(pci) else { return };
    found.extend(errors(end).map(|errors| Finding::new(Code::PCIE_ERRORS, subject, errors)));
    for (depth, address) in end.bridges.iter().enumerate() {
        let Some(bridge) = machine.pci.get(address) else { continue };
        let errors = errors(bridge).map(|errors| format!("bridge {address}: {errors}"));
        found.extend(errors.map(|evidence| host.finding(Code::PCIE_ERRORS, evidence)));
        // Ports alternate down the tree. Only one that faces up reports the link above itself.
        if depth % 2 == 1
            && !machine.is_virtual
            && let Some(how) = downtrained(machine, bridge)
        {
            found.push(
                host.finding(Code::PCIE_LINK, format!("the uplink of switch {address} {how}")),
            );
        }
    }
}

fn downtrained(machine: &Machine, device: &PciDevice) -> Option<String> {
    let (link, mut best) = (device.link?, device.best_link?);
    let above = machine.pci.get(device.bridges.last()?)?.best_link?;
    best.width = best.width.min(above.width);
    best.gigatransfers = best.gigatransfers.min(above.gigatransfers);
    (link.gbps() < best.gbps()).then(|| format!("runs at {link}, though both ends can do {best}"))
}

fn errors(device: &PciDevice) -> Option<String> {
    let (corrected, fatal) = (device.corrected_errors, device.fatal_errors);
    (corrected >= NOTABLE_ERRORS || fatal > 0)
        .then(|| format!("{corrected} corrected and {fatal} fatal PCIe errors since boot"))
}
