//! GPUs and ports that are missing, down or slow. This needs only the facts, so it is judged even
//! when every other read has failed.

use crate::validate::{
    Code, Finding,
    gpu::count_gpus,
    health::Host,
    rdma::fabric::{Fabric, Node},
};

pub fn check(hosts: &[Host], found: &mut Vec<Finding>) {
    let Some(first) = hosts.first() else { return };
    let most_gpus = hosts.iter().map(|host| host.facts.gpus.len()).max().unwrap_or(0);
    let mut nodes = Vec::new();
    for host in hosts {
        let profile = host.profile();
        found.extend(count_gpus(host.name, host.facts.gpus.len(), profile, most_gpus));
        nodes.push(Node { name: host.name, facts: host.facts, profile });
    }
    let findings = Fabric::survey(&nodes, &first.settings.suites.rdma).findings;
    found.extend(findings.into_iter().filter(|finding| match finding.code {
        // Only a test is affected by the guess, and a lone host needs no fabric.
        Code::RDMA_RAILS_GUESSED => false,
        Code::NO_RDMA_PORT => hosts.len() > 1,
        _ => true,
    }));
}
