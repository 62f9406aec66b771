//! NVLinks that are down or noisy, and hosts that are in different NVLink domains.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::stat::mode;

use crate::results::{Assessment, Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    NVLINK_DOMAINS_DIFFER "nvlink-domains-differ" Warning
        "the hosts are in different racks or partitions, so traffic between them leaves NVLink"
        "test each domain by itself; NCCL_MNNVL_ENABLE=1 turns a silent fallback into an error"
    NVLINK_DOWN "nvlink-down" Failure
        "a link failed to train, or Fabric Manager did not bring it up"
        "reset the GPUs and restart nvidia-fabricmanager; if it stays down, have the board replaced"
    NVLINK_ERRORS "nvlink-errors" Warning
        "a noisy NVLink"
        "run the gpu suite, and have the board checked if `nvidia-smi nvlink -e` keeps rising"
    GPU_NO_P2P "gpu-no-p2p" Failure
        "peer access is turned off, so copies between GPUs go through host memory"
        "check `nvidia-smi topo -p2p r`, Fabric Manager and the driver's options"
}

pub const CHECK: Check = Check { name: "nvlink", judge: Judge::Fleet(check) };

fn check(hosts: &[Host]) -> Vec<Assessment> {
    let mut counts = BTreeMap::<u16, Vec<u32>>::new();
    for host in hosts.iter().filter(|host| host.node.gpus() > 1) {
        for (number, gpu) in host.readable_gpus() {
            counts.entry(host.facts.gpus[number].device_id).or_default().push(gpu.nvlinks.active);
        }
    }
    let usual: BTreeMap<_, _> =
        counts.into_iter().map(|(model, counts)| (model, mode(counts))).collect();
    let domains = BTreeSet::from_iter(hosts.iter().filter_map(Host::nvlink_domain)).len();
    let judge = |host: &Host, found: &mut Vec<Finding>| {
        if let Some(domain) = host.nvlink_domain().filter(|_| domains > 1) {
            let evidence = format!("in NVLink domain {domain}, one of {domains}");
            found.push(host.finding(Code::NVLINK_DOMAINS_DIFFER, evidence));
        }
        // A GPU that is passed to a VM by itself has its links turned off.
        if host.node.gpus() < 2 {
            return Gap::not_applicable("it has no two GPUs");
        }
        let each = host.facts.gpus.iter().enumerate().map(|(number, gpu)| {
            judge_gpu(
                host,
                number,
                usual.get(&gpu.device_id).copied().flatten().unwrap_or(0),
                found,
            )
        });
        let results: Vec<_> = each.collect();
        let not_run = results.iter().find(|result| matches!(result, Err(Gap::NotRun(_))));
        not_run.or(results.iter().find(|result| result.is_ok())).unwrap_or(&results[0]).clone()
    };
    hosts.iter().map(|host| Assessment::of(|found| judge(host, found))).collect()
}

/// `usual` is how many are active on most GPUs of its model.
fn judge_gpu(host: &Host, number: usize, usual: u32, found: &mut Vec<Finding>) -> Judged {
    let (gpu, profile) = (host.status(number)?, host.node.profile);
    let (links, in_profile) = (gpu.nvlinks, profile.and_then(|profile| profile.nvlinks));
    if gpu.mig_is_on == Some(true) {
        return Gap::not_applicable("MIG turns NVLink off");
    }
    match gpu.nvlink_errors {
        Some(errors @ 1..) => {
            let evidence = format!("{errors} errors and recoveries on its links");
            found.push(host.at_gpu(number, Code::NVLINK_ERRORS, evidence));
        }
        None if links.active > 0 => {
            let evidence = "NVML gives none of its NVLink error counters";
            found.push(
                host.at_gpu(number, Code::HEALTH_UNKNOWN, evidence)
                    .fix("check `nvidia-smi nvlink -e`"),
            );
        }
        _ => {}
    }
    let expected = in_profile.unwrap_or(usual);
    if links.active < expected {
        if links.to_gpus > 0 && host.node.has_lost_a_gpu() {
            return Gap::not_run("some of its links end at the GPU that is missing");
        }
        let evidence = format!("{} of {expected} NVLinks are active", links.active);
        found.push(host.at_gpu(number, Code::NVLINK_DOWN, evidence));
    } else if in_profile.is_some() && !gpu.unreachable_peers.is_empty() {
        let peers = Vec::from_iter(gpu.unreachable_peers.iter().map(usize::to_string));
        let evidence = format!("it may not read the memory of GPU {}", peers.join(", "));
        found.push(host.at_gpu(number, Code::GPU_NO_P2P, evidence));
    } else if in_profile.is_none() && links.active == 0 && (profile.is_some() || links.present == 0)
    {
        return Gap::not_applicable("its GPUs are joined by PCIe");
    } else if profile.is_none() && links.active < links.present {
        let evidence = format!("{} of its {} NVLinks are active", links.active, links.present);
        found.push(host.at_gpu(number, Code::NO_PROFILE, evidence));
    }
    Ok(())
}
