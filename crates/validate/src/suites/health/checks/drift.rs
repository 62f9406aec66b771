//! Names the hosts whose versions or firmware differ from the fleet's.

use std::collections::{BTreeMap, BTreeSet};

use crate::results::{Assessment, Code, Finding, Subject};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    ODD_ONE_OUT "odd-one-out" Warning
        "the hosts were not installed or upgraded together"
        "bring them to one version"
}

pub const CHECK: Check = Check { name: "versions", judge: Judge::Fleet(check) };

fn check(hosts: &[Host]) -> Vec<Assessment> {
    let mut odd = BTreeMap::<String, Vec<Finding>>::new();
    let mut holders = BTreeMap::<String, BTreeMap<String, BTreeSet<Subject>>>::new();
    for (what, version, subject) in hosts.iter().flat_map(versions) {
        holders.entry(what).or_default().entry(version).or_default().insert(subject);
    }
    for (what, versions) in holders.iter().filter(|(_, versions)| versions.len() > 1) {
        for (version, subjects) in versions {
            // With no majority, each is named beside its largest rival.
            let others = versions.iter().filter(|(other, _)| *other != version);
            let Some((usual, theirs)) = others.max_by_key(|(_, theirs)| theirs.len()) else {
                continue;
            };
            let rival = match theirs.first() {
                _ if theirs.len() < subjects.len() => continue,
                Some(only) if theirs.len() == 1 => format!("{only} has"),
                _ => format!("{} others have", theirs.len()),
            };
            let evidence = format!("{what} is {version}; {rival} {usual}");
            for subject in subjects {
                let finding = Finding::new(Code::ODD_ONE_OUT, subject.clone(), &evidence);
                odd.entry(subject.host_name().unwrap_or_default().into())
                    .or_default()
                    .push(finding);
            }
        }
    }
    let assess = |host: &Host| Assessment {
        findings: odd.remove(host.name).unwrap_or_default(),
        judged: host.machine().and(host.login()).map(drop),
    };
    hosts.iter().map(assess).collect()
}

/// Firmware is compared only within one model.
fn versions(host: &Host) -> Vec<(String, String, Subject)> {
    let software = host.software().ok();
    let installed = software.and_then(|software| software.installed());
    let torch = installed.and_then(|installed| {
        let release = installed.torch.as_ref()?.split('+').next()?;
        Some(format!("{release} for CUDA {}", installed.torch_cuda.as_deref().unwrap_or("none")))
    });
    let own = [
        ("the kernel", Some(host.facts.kernel.clone())),
        ("the driver", host.facts.nvidia.driver.clone()),
        ("the CUDA toolkit", software.and_then(|software| software.toolkit.clone())),
        ("torch", torch),
        ("NVSHMEM", software.and_then(|software| software.nvshmem()?.version.clone())),
        ("NCCL", software.and_then(|software| software.nccl()?.version.clone())),
        ("DeepEP", installed.and_then(|installed| installed.deepep.clone())),
    ];
    let own = own.map(|(what, version)| Some((what.into(), version?, Subject::host(host.name))));
    let mut versions: Vec<_> = own.into_iter().flatten().collect();
    for (number, gpu) in host.readable_gpus() {
        let model = host.facts.gpus.get(number).and_then(|gpu| gpu.model.as_deref());
        let what = format!("the VBIOS of its {}", model.unwrap_or("GPU"));
        let subject = Subject::gpu(host.name, number);
        versions.extend(gpu.vbios.as_ref().map(|vbios| (what, vbios.to_uppercase(), subject)));
    }
    for (port, link) in host.readable_links() {
        let (Some(board), subject) = (&link.board, Subject::port(host.name, &port.name())) else {
            continue;
        };
        versions.push(("the adapter's board".into(), board.clone(), subject.clone()));
        let what = format!("the firmware of its {board}");
        versions.extend(port.firmware.clone().map(|firmware| (what, firmware, subject)));
    }
    versions
}
