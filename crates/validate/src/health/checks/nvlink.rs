//! NVLinks that are down or noisy, and hosts that are in different NVLink domains.

use std::collections::{BTreeMap, BTreeSet};

use super::imex;
use crate::health::Host;
use crate::{Code, Finding, Subject};

pub fn check(hosts: &[Host], found: &mut Vec<Finding>) {
    // A GPU that is passed to a VM by itself has its links turned off.
    let linked = || hosts.iter().filter(|host| host.facts.gpus.len() > 1);
    let model = |host: &Host, gpu: usize| host.facts.gpus.get(gpu).map(|gpu| gpu.device_id);
    let mut most = BTreeMap::new();
    for host in linked() {
        for (number, gpu) in host.gpus() {
            let most = most.entry(model(host, number)).or_insert(0);
            *most = gpu.active_nvlinks.max(*most);
        }
    }
    for host in linked() {
        let in_profile = host.profile().and_then(|profile| profile.nvlinks);
        for (number, gpu) in host.gpus().filter(|(_, gpu)| gpu.mig_is_on != Some(true)) {
            let expected = in_profile.or(most.get(&model(host, number)).copied()).unwrap_or(0);
            if gpu.active_nvlinks < expected {
                let evidence = format!("{} of {expected} NVLinks are active", gpu.active_nvlinks);
                found.push(host.at_gpu(number, Code::NVLINK_DOWN, evidence));
            } else if in_profile.is_some() && !gpu.unreachable_peers.is_empty() {
                let peers = Vec::from_iter(gpu.unreachable_peers.iter().map(usize::to_string));
                let evidence = format!("it may not read the memory of GPU {}", peers.join(", "));
                found.push(host.at_gpu(number, Code::GPU_NO_P2P, evidence));
            }
            if gpu.nvlink_errors > 0 {
                let evidence = format!("{} CRC, replay and recovery errors", gpu.nvlink_errors);
                found.push(host.at_gpu(number, Code::NVLINK_ERRORS, evidence));
            }
        }
    }
    let domains = || hosts.iter().filter_map(|host| Some((host, imex::domain(host)?)));
    let count = BTreeSet::from_iter(domains().map(|(_, domain)| domain)).len();
    for (host, domain) in domains().filter(|_| count > 1) {
        let evidence = format!("in NVLink domain {domain}, one of {count}");
        found.push(Finding::new(Code::NVLINK_DOMAINS_DIFFER, Subject::host(host.name), evidence));
    }
}
