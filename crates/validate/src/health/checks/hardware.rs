//! GPUs and ports that are missing, down or slow. Most of this needs only the facts, so it is judged
//! even when every other read has failed.

use crate::gpu::count_gpus;
use crate::health::Host;
use crate::rdma::fabric::{Fabric, Node};
use crate::{Code, Finding};

pub fn check(hosts: &[Host], found: &mut Vec<Finding>) {
    let Some(first) = hosts.first() else { return };
    let most_gpus = hosts.iter().map(|host| host.facts.gpus.len()).max().unwrap_or(0);
    let mut nodes = Vec::new();
    for host in hosts {
        let profile = host.profile();
        found.extend(count_gpus(host.name, host.facts.gpus.len(), profile, most_gpus));
        found.extend(driverless_adapters(host));
        nodes.push(Node { name: host.name, facts: host.facts, profile });
    }
    let findings = Fabric::survey(&nodes, &first.settings.suites.rdma).findings;
    found.extend(findings.into_iter().filter(|finding| match finding.code {
        // The choice of ports affects only a test, and a lone host needs no fabric.
        Code::RDMA_RAILS_GUESSED | Code::RDMA_PORT_SKIPPED => false,
        Code::NO_RDMA_PORT => hosts.len() > 1,
        _ => true,
    }));
}

fn driverless_adapters(host: &Host) -> Option<Finding> {
    // A container may be shown only some ports, and ports that were chosen leave the rest unused.
    let machine = host.machine.as_ref().ok().filter(|machine| !machine.is_container)?;
    host.settings.suites.rdma.ports.is_empty().then_some(())?;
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
