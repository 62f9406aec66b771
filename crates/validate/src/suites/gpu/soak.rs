//! Judges what a burn saw beyond speeds: the checksums, the Xids, and the course of the sensors.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::facts::health::{KernelLog, Xid};
use fabprov_model::bench::gpu::{Burnt, Checksum};
use fabprov_model::metric::Metric;
use fabprov_model::stat::mode;

use super::readings::HostReadings;
use crate::results::{Code, Curve, Finding, Sheet, Subject};
use crate::symptoms::xids::classify;
use crate::topology::Node;

pub const CHECKSUM: &str = "checksum";
pub const XIDS: &str = "xids-in-burn";

pub fn judge(hosts: &[(&Node, &HostReadings)], sheet: &mut Sheet) {
    checksums(hosts, sheet);
    hosts.iter().for_each(|(node, read)| xids(node, read, sheet));
    let curve = |label: &str, unit, of: &dyn Fn(&Burnt) -> Option<f64>| {
        let gpus = hosts.iter().flat_map(|(node, read)| {
            read.gpus.iter().enumerate().map(|(number, gpu)| {
                (
                    node.gpu(number),
                    gpu.stretches
                        .iter()
                        .filter_map(|(seconds, it)| Some((*seconds, of(it)?)))
                        .collect(),
                )
            })
        });
        Curve::of(label, unit, gpus)
    };
    for metric in [Metric::Gemm, Metric::GemmFp8, Metric::PatternTest] {
        let speed =
            |it: &Burnt| Some(it.timings.iter().find(|it| it.metric == metric)?.stat.median);
        sheet.curves.extend(curve(metric.label(), metric.unit(), &speed));
    }
    sheet.curves.extend(curve("Lowest SM clock", "MHz", &|it| {
        it.sensors.as_ref()?.lowest_sm_mhz.map(f64::from)
    }));
    sheet.curves.extend(curve("Temperature", "°C", &|it| {
        it.sensors.as_ref()?.highest_celsius.map(f64::from)
    }));
    sheet.curves.extend(curve("Highest power", "W", &|it| {
        it.sensors.as_ref()?.highest_watts.map(f64::from)
    }));
    let counts = hosts.iter().map(|(node, read)| (node.subject(), read.xid_counts.clone()));
    sheet.curves.extend(Curve::of("Xids", "so far", counts));
}

fn checksums(hosts: &[(&Node, &HostReadings)], sheet: &mut Sheet) {
    let mut kinds = BTreeMap::<_, BTreeMap<Subject, Vec<u64>>>::new();
    for (node, read) in hosts {
        for (number, (gpu, read)) in node.facts.gpus.iter().zip(&read.gpus).enumerate() {
            for checksum in read.stretches.iter().flat_map(|(_, burnt)| &burnt.checksums) {
                let kind =
                    kinds.entry((gpu.device_id, Checksum { value: 0, ..*checksum })).or_default();
                kind.entry(node.gpu(number)).or_default().push(checksum.value);
            }
        }
    }
    for ((_, Checksum { metric, .. }), gpus) in kinds {
        let votes: Vec<_> =
            gpus.values().filter_map(|values| mode(values.iter().copied())).collect();
        let agreeing = |value: u64| votes.iter().filter(|vote| **vote == value).count();
        let usual = mode(votes.iter().copied()).filter(|value| 2 * agreeing(*value) > votes.len());
        for (subject, values) in &gpus {
            let distinct = BTreeSet::from_iter(values).len();
            let evidence = match usual {
                _ if distinct > 1 => {
                    Some(format!("the same product gave {distinct} different results"))
                }
                Some(usual) if values[0] == usual => None,
                Some(usual) => Some(format!(
                    "its checksum is {:016x}; {} of the {} GPUs of its model give {usual:016x}",
                    values[0],
                    agreeing(usual),
                    votes.len()
                )),
                None => Some(format!(
                    "the {} GPUs of its model disagree, and no majority tells which is wrong",
                    votes.len()
                )),
            };
            let finding = |it| {
                Finding::new(
                    Code::GPU_COMPUTES_WRONGLY,
                    subject.clone(),
                    format!("{}: {it}", metric.label()),
                )
            };
            sheet.check(CHECKSUM, subject).judged(evidence.map(finding));
        }
    }
}

/// Each with how often it has come since `before`.
pub fn new_xids<'a>(
    before: &'a KernelLog,
    now: &'a KernelLog,
) -> impl Iterator<Item = (&'a Xid, u64)> {
    now.xids.iter().filter_map(|xid| {
        let is_same = |old: &&Xid| {
            (&old.pci, old.number, old.is_nonfatal) == (&xid.pci, xid.number, xid.is_nonfatal)
        };
        let old = before.xids.iter().find(is_same).map(|old| &old.seen);
        let is_new = old.is_none_or(|old| xid.seen.last_at > old.last_at);
        is_new.then(|| (xid, xid.seen.count.saturating_sub(old.map_or(0, |old| old.count)).max(1)))
    })
}

fn xids(node: &Node, read: &HostReadings, sheet: &mut Sheet) {
    let (Some(before), Some(now)) = (&read.log_before, &read.log_now) else { return };
    let check = sheet.check(XIDS, &node.subject());
    match (before, now) {
        (Err(failure), _) | (_, Err(failure)) => {
            check.blocked([Finding::of_failure(node.subject(), "Xids", failure)])
        }
        (Ok(Err(why)), _) => {
            check.not_applicable(format!("this account cannot read the kernel's log ({why})"))
        }
        (_, Ok(Err(why))) => check.not_run(why),
        (Ok(Ok(before)), Ok(Ok(now))) => check.judged(new_xids(before, now).map(|(xid, _)| {
            let gpu = node.facts.gpus.iter().position(|gpu| gpu.pci.starts_with(&xid.pci));
            let evidence = format!("during the burn: {}", xid.seen.last_message);
            classify(xid, true, gpu.map_or(node.subject(), |gpu| node.gpu(gpu)), evidence)
        })),
    }
}
