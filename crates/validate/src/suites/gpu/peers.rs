//! Judges the copies between GPUs, and pins slow ones on a pair, a GPU or the host.

use std::collections::BTreeMap;

use fabprov_model::bench::gpu::PeerCopy;

use super::judge::measurement;
use super::readings::HostReadings;
use super::settings::Settings;
use crate::results::{Code, Detail, Finding, Measurement, Sheet, Subject};
use crate::speed;
use crate::topology::Node;

pub const COPIES: &str = "peer_copy";
const ACCESS: &str = "peer-access";

struct Copy<'a> {
    host: usize,
    read: &'a PeerCopy,
    measurement: Measurement,
    slow: Vec<Finding>,
}

pub fn judge(hosts: &[(&Node, &HostReadings)], settings: &Settings, sheet: &mut Sheet) {
    let mut kinds = BTreeMap::<_, Vec<Copy>>::new();
    for (host, (node, read)) in hosts.iter().enumerate() {
        for copy in read.peers.iter().flatten().flatten() {
            let Some(rates) = read.gpus.get(copy.from).and_then(|gpu| gpu.rates.as_ref()) else {
                continue;
            };
            let measurement = Measurement {
                floor: settings.floor(copy.timing.metric, node, rates),
                detail: Some(Detail::PeerCopy {
                    direct: copy.direct,
                    wrong: copy.timing.faults.count,
                }),
                ..measurement(
                    Subject::pair(node.gpu(copy.from), node.gpu(copy.to)),
                    &copy.timing,
                    false,
                )
            };
            sheet.measurements.push(measurement.clone());
            // Over PCIe, pairs differ by where they sit. Each is then compared with the same pair of
            // the hosts that have as many GPUs.
            let pair = (!is_on_nvlink(node)).then_some((copy.from, copy.to, node.gpus()));
            let kind =
                (node.facts.gpus.first().map(|gpu| gpu.device_id), rates.nvlinks.to_gpus > 0, pair);
            kinds.entry(kind).or_default().push(Copy {
                host,
                read: copy,
                measurement,
                slow: Vec::new(),
            });
        }
    }
    let mut by_host: Vec<Vec<Copy>> = hosts.iter().map(|_| Vec::new()).collect();
    for alike in kinds.into_values() {
        let measurements: Vec<_> = alike.iter().map(|copy| &copy.measurement).collect();
        let slow = speed::judge(&measurements, settings.tolerance, Code::GPU_PEER_SLOW);
        for (copy, slow) in alike.into_iter().zip(slow) {
            by_host[copy.host].push(Copy { slow, ..copy });
        }
    }
    for ((node, read), copies) in hosts.iter().zip(by_host) {
        judge_host(node, read, copies, sheet);
    }
}

fn is_on_nvlink(node: &Node) -> bool {
    node.profile.is_some_and(|profile| profile.nvlinks.is_some())
}

fn judge_host(node: &Node, read: &HostReadings, mut copies: Vec<Copy>, sheet: &mut Sheet) {
    if node.gpus() == 1 {
        return sheet.check(COPIES, &node.gpu(0)).not_applicable("it is the host's only GPU");
    }
    if let Some(Err(failure)) = &read.peers {
        let finding = Finding::of_failure(node.subject(), "GPU to GPU", failure);
        return (0..node.gpus())
            .for_each(|gpu| sheet.check(COPIES, &node.gpu(gpu)).blocked([finding.clone()]));
    }
    pin(node, &mut copies, sheet);
    for Copy { read, measurement, slow, .. } in &copies {
        let wrong =
            Finding::of_faults(&measurement.subject, &measurement.label(), read.timing.faults);
        let findings = slow.iter().cloned().chain(wrong).collect();
        sheet.check(COPIES, &node.gpu(read.from)).judged_figure(measurement, findings);
    }
    let staged = copies.iter().filter(|copy| !copy.read.direct).count();
    let has_nvlinks = read.gpus.iter().flat_map(|gpu| &gpu.rates).any(|it| it.nvlinks.active > 0);
    if staged > 0 && (is_on_nvlink(node) || has_nvlinks && node.profile.is_none()) {
        let evidence = format!("{staged} of its GPU to GPU copies went through host memory");
        let finding = Finding::new(Code::GPU_NO_PEER_ACCESS, node.subject(), evidence);
        sheet.check(ACCESS, &node.subject()).blocked([finding]);
    } else if staged > 0 {
        let reason =
            "these PCIe cards have no direct access, so their copies go through host memory";
        sheet.check(ACCESS, &node.subject()).not_applicable(reason);
    } else if !copies.is_empty() {
        sheet.check(ACCESS, &node.subject()).judged([]);
    }
}

/// A GPU that is slow with every peer is the fault, and a host on which all are slow is. Their
/// finding replaces those of the pairs.
fn pin(node: &Node, copies: &mut [Copy], sheet: &mut Sheet) {
    let is_of_pair = |finding: &Finding| finding.subject != Subject::Fleet;
    let is_slow = |copy: &Copy| copy.slow.iter().any(is_of_pair);
    let slow_with_all = |gpu: usize, end: fn(&PeerCopy) -> usize| {
        let own: Vec<_> = copies.iter().filter(|copy| end(copy.read) == gpu).collect();
        own.len() > 1 && own.into_iter().all(is_slow)
    };
    let culprits: Vec<_> = if copies.iter().all(is_slow) {
        vec![None]
    } else {
        let is_culprit =
            |gpu: &usize| slow_with_all(*gpu, |it| it.from) || slow_with_all(*gpu, |it| it.to);
        (0..node.gpus()).filter(is_culprit).map(Some).collect()
    };
    for culprit in culprits {
        let is_its = |copy: &&mut Copy| {
            culprit.is_none_or(|gpu| [copy.read.from, copy.read.to].contains(&gpu))
        };
        let mut merged = Vec::new();
        for copy in copies.iter_mut().filter(is_its) {
            merged.extend(copy.slow.extract_if(.., |finding| is_of_pair(finding)));
        }
        let Some(example) = merged.first() else { continue };
        let (subject, among, gpus) = match culprit {
            Some(gpu) => (node.gpu(gpu), "with every peer", gpu..gpu + 1),
            None => (node.subject(), "between all its GPUs", 0..node.gpus()),
        };
        let evidence = format!("slow {among}, as in {}", example.evidence);
        let finding = Finding::new(Code::GPU_PEER_SLOW, subject, evidence);
        gpus.for_each(|gpu| sheet.check(COPIES, &node.gpu(gpu)).judged([finding.clone()]));
    }
}
