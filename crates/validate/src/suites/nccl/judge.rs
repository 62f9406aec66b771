//! Judges each job by its data at every size, and by its speed at the last.

use std::collections::BTreeMap;

use fabprov_model::bench::FailureKind;
use fabprov_model::bench::nccl::Network;

use super::plan::{BETWEEN, NETWORK, Placement, Plan, WITHIN, fills_links};
use super::readings::{JobReadings, Readings, Stop};
use super::settings::Settings;
use crate::results::{Code, Finding, Measurement, Sheet, Subject, size};
use crate::speed;
use crate::topology::Node;

/// A sweep's last figure, with the check and the hosts that it counts for.
struct Last {
    check: &'static str,
    hosts: Vec<Subject>,
    measurement: Measurement,
}

pub fn all(nodes: &[&Node], settings: &Settings, readings: &Readings, sheet: &mut Sheet) {
    let within = readings.nodes.iter().enumerate().take(nodes.len());
    let within = within.map(|(host, read)| (Plan::within(nodes, host), &read.job));
    let between = Plan::between(nodes, &readings.nodes);
    let has_peers = !between.is_empty();
    let mut kinds = BTreeMap::<_, Vec<Last>>::new();
    for (plan, read) in within.chain(between.into_iter().zip(&readings.between)) {
        let model = plan.hosts[0].1.facts.gpus.first().map(|gpu| gpu.device_id);
        for last in sweeps(&plan, read, settings, sheet) {
            let kind = (last.measurement.metric, model, last.measurement.settings.ranks);
            kinds.entry(kind).or_default().push(last);
        }
        networks(nodes, &plan, read, sheet);
        stops(nodes, &plan, read, sheet);
    }
    for alike in kinds.values() {
        let measurements: Vec<_> = alike.iter().map(|last| &last.measurement).collect();
        let slow = speed::judge(&measurements, settings.tolerance, Code::NCCL_SLOW);
        for (Last { check, hosts, measurement }, mut findings) in alike.iter().zip(slow) {
            findings.extend(too_small(measurement));
            hosts.iter().for_each(|host| {
                sheet.check(check, host).judged_figure(measurement, findings.clone())
            });
        }
    }
    for (node, read) in nodes.iter().zip(&readings.nodes) {
        if node.gpus() == 0 {
            let finding =
                Finding::new(Code::NO_GPU, node.subject(), "no NVIDIA GPU is on the PCI bus");
            sheet
                .unreached(|it| *it == node.subject())
                .for_each(|it| it.blocked([finding.clone()]));
        } else if read.job.is_finished && !has_peers {
            without_peers(node, nodes.len() == 1, sheet);
        }
    }
}

fn sweeps(plan: &Plan, read: &JobReadings, settings: &Settings, sheet: &mut Sheet) -> Vec<Last> {
    let hosts: Vec<_> = plan.hosts.iter().map(|(_, node)| node.subject()).collect();
    let mut lasts = Vec::new();
    for sweep in &plan.sweeps {
        let mut figures = Vec::new();
        for row in read.rows.iter().filter(|row| row.operation == sweep.operation) {
            let stage = format!("{} at {}", sweep.metric.label(), size(row.bytes));
            if let Some(wrong) = Finding::of_faults(&plan.subject(), &stage, row.faults) {
                hosts
                    .iter()
                    .for_each(|host| sheet.check(sweep.check, host).blocked([wrong.clone()]));
            }
            figures.push(plan.measurement(sweep.metric, row, read.nccl_version));
        }
        if let Some(last) = figures.last_mut().filter(|_| read.swept.contains(&sweep.operation)) {
            *last = plan.with_floor(last.clone(), settings);
            if plan.placement == Placement::SharedGpu {
                sheet
                    .check(sweep.check, &hosts[0])
                    .not_applicable("with one GPU, only the data was judged");
            } else {
                lasts.push(Last {
                    check: sweep.check,
                    hosts: hosts.clone(),
                    measurement: last.clone(),
                });
            }
        }
        sheet.measurements.extend(figures);
    }
    lasts
}

fn too_small(last: &Measurement) -> Option<Finding> {
    let bytes = last.settings.bytes.filter(|_| last.floor.is_none() && !fills_links(last))?;
    let evidence =
        format!("{}: its sizes end at {}, and floors start at 1 GiB", last.label(), size(bytes));
    let fix = "raise `max_bytes` under [suites.nccl], or free the GPUs' memory; or set `floors` for that size";
    Some(Finding::new(Code::NO_FLOOR, last.subject.clone(), evidence).fix(fix))
}

fn networks(nodes: &[&Node], plan: &Plan, read: &JobReadings, sheet: &mut Sheet) {
    for ((host, _), network) in plan.ranks().into_iter().zip(&read.networks) {
        let subject = nodes[host].subject();
        let finding = |code, evidence| Some(Finding::new(code, subject.clone(), evidence));
        sheet.check(NETWORK, &subject).judged(match network {
            Network::Sockets => {
                finding(Code::NCCL_SOCKETS, "NCCL's log shows NET/Socket between nodes")
            }
            Network::Unknown => finding(Code::UNSUPPORTED, "NCCL's log does not name its network"),
            Network::Other => None,
        });
    }
}

/// What ended a job counts against the host where it happened. The other hosts are only untested.
fn stops(nodes: &[&Node], plan: &Plan, read: &JobReadings, sheet: &mut Sheet) {
    if read.stops.is_empty() {
        return;
    }
    for (host, node) in &plan.hosts {
        let is_its = |stop: &&Stop| stop.rank.is_none_or(|(own, _)| own == *host);
        let findings = read.stops.iter().filter(is_its).map(|Stop { rank, stage, failure }| {
            let subject = match (rank, failure.kind) {
                (None, _) => plan.subject(),
                (_, FailureKind::MissingLibrary | FailureKind::Unreachable) => node.subject(),
                (Some((host, gpu)), _) => nodes[*host].gpu(*gpu),
            };
            let finding = Finding::of_failure(subject, stage, failure);
            match failure.kind {
                FailureKind::Hung => finding
                    .fix("run the gpu and rdma suites, and check that the hosts reach each other over TCP"),
                _ => finding,
            }
        });
        let (findings, subject): (Vec<_>, _) = (findings.collect(), node.subject());
        let job = sheet.check("job", &subject);
        if findings.is_empty() {
            job.not_run("another host ended the job");
        } else {
            job.blocked(findings);
        }
        let swept = plan.sweeps.iter().filter(|sweep| read.swept.contains(&sweep.operation));
        let swept: Vec<_> = swept.map(|sweep| sweep.check).collect();
        let own = if plan.placement == Placement::AllNodes { &[][..] } else { &WITHIN };
        for check in
            own.iter().chain(&BETWEEN).filter(|check| !swept.contains(check) && !plan.is_ring)
        {
            sheet.check(check, &subject).or_not_run("the job ended before it");
        }
    }
}

fn without_peers(node: &Node, is_alone: bool, sheet: &mut Sheet) {
    for check in BETWEEN {
        let check = sheet.check(check, &node.subject());
        if node.gpus() == 1 {
            let evidence =
                "two ranks shared its only GPU, which tests NCCL and the data but no link";
            check.blocked([Finding::new(Code::NCCL_ONE_GPU, node.subject(), evidence)]);
        } else if is_alone {
            check.not_applicable("there is one host, so no link between nodes was tested");
        } else {
            check.not_run("no other host finished its own job");
        }
    }
}
