//! Rails that are missing, and adapters that no driver has taken.

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {}

pub const CHECK: Check = Check { name: "rail-count", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    found.extend(host.node.rail_count.findings.iter().cloned());
    found.extend(driverless_adapters(host));
    let has_no_port = found.iter().any(|finding| finding.code == Code::NO_RDMA_PORT);
    if has_no_port && host.is_alone {
        found.retain(|finding| finding.code != Code::NO_RDMA_PORT);
        return Gap::not_applicable(
            "it has no RDMA port, and a host that is checked alone needs none",
        );
    }
    host.node.rail_count.judged.clone()
}

fn driverless_adapters(host: &Host) -> Option<Finding> {
    // A container may be shown only some ports, and ports that were chosen leave the rest unused.
    let machine =
        host.machine().ok().filter(|it| !it.is_container && !host.node.has_chosen_ports)?;
    let has_port =
        |pci: &&str| host.facts.ports.iter().any(|port| port.pci.as_deref() == Some(pci));
    let controllers = machine.infiniband_controllers.iter().map(String::as_str);
    let bare: Vec<_> = controllers.filter(|pci| !has_port(pci)).collect();
    (!bare.is_empty()).then(|| {
        let evidence = format!("on the PCI bus, but with no RDMA port: {}", bare.join(" "));
        host.finding(Code::RDMA_PORT_MISSING, evidence)
            .cause("the adapter's driver is not loaded, or failed to start it")
            .fix("run `modprobe mlx5_ib`, and read `dmesg`")
    })
}
