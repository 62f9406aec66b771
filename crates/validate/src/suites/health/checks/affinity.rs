//! Whether a job can find, and is given, what is near each GPU.

use fabprov_host::facts::health::Login;
use fabprov_host::facts::rails::Source;

use crate::results::{Code, Finding, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    TOPOLOGY_FILE_WRONG "topology-file-wrong" Failure
        "NCCL ignores it, and may pair GPUs with distant adapters"
        "point NCCL_TOPO_FILE at the provider's file for this instance type"
    TOPOLOGY_FILE_UNSET "topology-file-unset" Warning
        "NCCL cannot tell which adapter is nearest to each GPU"
        "set NCCL_TOPO_FILE in /etc/nccl.conf to the provider's file for this instance type"
    NUMA_MISMATCH "numa-mismatch" Warning
        "its traffic crosses between the CPUs"
        "check `hcas` against `nvidia-smi topo -m`, and bind each rank to its GPU's node"
    CPU_GOVERNOR "cpu-governor" Warning
        "CPUs that save power add latency"
        "run `cpupower frequency-set -g performance` at every boot"
}

pub const CHECK: Check = Check { name: "affinity", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    host.needs_gpus()?;
    for rail in host.node.rails.iter().filter(|_| !host.node.is_guessed) {
        for &number in &rail.gpus {
            if let Some((own, other)) = host.facts.gpus[number].numa_node.zip(rail.port.numa_node)
                && own != other
            {
                let name = rail.port.name();
                let evidence =
                    format!("it is on NUMA node {own}, and its adapter {name} on {other}");
                found.push(host.at_gpu(number, Code::NUMA_MISMATCH, evidence));
            }
        }
    }
    found.extend(topology_file(host, host.login()?, host.hides_affinity()?));
    let governors = host.machine()?.governors.iter();
    for (name, count) in governors.filter(|(name, _)| *name != "performance") {
        found.push(host.finding(Code::CPU_GOVERNOR, format!("{count} CPU policies use `{name}`")));
    }
    Ok(())
}

fn topology_file(host: &Host, login: &Login, is_flat: bool) -> Option<Finding> {
    let fitting = match &host.facts.layout.source {
        Some(Source::TopologyFile(path)) => Some(path),
        _ => None,
    };
    let finding = match &login.topology_file {
        None if is_flat => {
            host.finding(Code::TOPOLOGY_FILE_UNSET, "this VM's PCI bus is flat, and no file is set")
        }
        None => return None,
        Some(file) => {
            let why = match &file.bus_ids {
                Err(why) => why.clone(),
                Ok(ids) => {
                    let gpus = host.facts.gpus.iter().map(|gpu| &gpu.pci);
                    // A file may list only the first function of a card.
                    let is_listed = |pci: &&String| {
                        let card =
                            |pci: &str| pci.rsplit_once('.').map(|(card, _)| card.to_owned());
                        ids.iter().any(|id| card(id) == card(pci))
                    };
                    let mut devices = gpus.chain(host.node.ports().flat_map(|port| &port.pci));
                    format!("it lacks device {}", devices.find(|pci| !is_listed(pci))?)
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
