//! Whether a job can find, and is given, what is near each GPU.

use fabprov_host::facts::rails::Source;

use crate::health::Host;
use crate::{Code, Finding};

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    if host.facts.gpus.is_empty() {
        return;
    }
    found.extend(topology_file(host));
    for (number, (gpu, hca)) in host.facts.gpus.iter().zip(&host.facts.hcas).enumerate() {
        let port = host.facts.ports.iter().find(|port| port.is_named(hca));
        if let Some((own, other)) = gpu.numa_node.zip(port.and_then(|port| port.numa_node))
            && own != other
        {
            let evidence = format!("it is on NUMA node {own}, and its adapter {hca} on {other}");
            found.push(host.at_gpu(number, Code::NUMA_MISMATCH, evidence));
        }
    }
    let governors = host.machine.iter().flat_map(|machine| &machine.governors);
    for (name, count) in governors.filter(|(name, _)| *name != "performance") {
        found.push(host.finding(Code::CPU_GOVERNOR, format!("{count} CPU policies use `{name}`")));
    }
}

fn topology_file(host: &Host) -> Option<Finding> {
    let fitting = match &host.facts.hcas_source {
        Some(Source::TopologyFile(path)) => Some(path),
        _ => None,
    };
    let finding = match &host.login.as_ref().ok()?.topology_file {
        None if host.hides_affinity() => {
            host.finding(Code::TOPOLOGY_FILE_UNSET, "this VM's PCI bus is flat, and no file is set")
        }
        None => return None,
        Some(file) => {
            let why = match &file.bus_ids {
                Err(why) => why.clone(),
                Ok(ids) => {
                    let gpus = host.facts.gpus.iter().map(|gpu| &gpu.pci);
                    let ports = host.ports();
                    let mut devices = gpus.chain(ports.iter().flat_map(|port| &port.pci));
                    format!("it lacks device {}", devices.find(|pci| !ids.contains(pci))?)
                }
            };
            host.finding(Code::TOPOLOGY_FILE_WRONG, format!("{}: {why}", file.path.display()))
        }
    };
    Some(match fitting {
        Some(path) => finding.fix(format!("set NCCL_TOPO_FILE={}, which fits", path.display())),
        None => finding,
    })
}
