//! Finds the slow node of a slow job, by testing pairs as the `rdma` suite tests ports.

use futures_util::{StreamExt, stream};

use super::campaign::{Campaign, Launcher};
use super::nodes::Nodes;
use crate::rdma::locate::{Fault, Locator, Seat, Trial};
use crate::{Code, Detail, Finding, Severity, Subject, Validation, figure};

const JOBS_AT_ONCE: usize = 16;
const EXAMPLES: usize = 4;

struct Tested {
    ends: (usize, usize),
    /// None if the test died.
    busbw: Option<f64>,
    floor: f64,
}

/// `floor` is that of the whole job. It serves where pairs have none of their own.
pub async fn locate(
    campaign: &Campaign<'_, impl Launcher>,
    names: &[String],
    floor: f64,
) -> Validation {
    let seats = (0..names.len()).map(|host| Seat { host, rail: 0 }).collect();
    let mut locator = Locator::new(seats, campaign.settings.suites.nccl_tests.tolerance.0, false);
    let (mut found, mut tested) = (Validation::default(), Vec::new());
    while let round @ [_, ..] = locator.next_round().as_slice() {
        let trials = stream::iter(round).map(|&ends| test_pair(campaign, names, ends, floor));
        let mut all_ran = true;
        for (result, pair) in trials.buffered(JOBS_AT_ONCE).collect::<Vec<_>>().await {
            found.absorb(result);
            all_ran &= pair.is_some();
            if let Some(pair @ Tested { ends, busbw, floor }) = pair {
                locator.record(Trial { ends, score: busbw.unwrap_or(0.0) / floor });
                tested.push(pair);
            }
        }
        // A pair that did not get to run says nothing about its nodes.
        if !all_ran {
            return found;
        }
    }
    let faults = locator.conclude();
    found.findings.extend(faults.into_iter().map(|fault| describe(fault, names, &tested)));
    found
}

fn subject(names: &[String], (a, b): (usize, usize)) -> Subject {
    Subject::pair(Subject::host(&names[a]), Subject::host(&names[b]))
}

async fn test_pair(
    campaign: &Campaign<'_, impl Launcher>,
    names: &[String],
    ends: (usize, usize),
    floor: f64,
) -> (Validation, Option<Tested>) {
    let pair = vec![names[ends.0].clone(), names[ends.1].clone()];
    let label = pair.join(" and ");
    let (mut found, _) = campaign.trial(&Nodes::Named(pair), &label, subject(names, ends)).await;
    // The locator says whose fault a slow pair is.
    found.findings.retain(|finding| ![Code::NCCL_SLOW, Code::LOG_NO_FLOOR].contains(&finding.code));
    let largest = found.measurements.drain(..).rev().find_map(|row| match row.detail {
        Some(Detail::TableRow { in_place_busbw, .. }) => {
            Some((row.stat.median.min(in_place_busbw), row))
        }
        _ => None,
    });
    let gravest = found.findings.iter().map(|finding| finding.severity).min();
    let tested = match (gravest, largest) {
        (Some(Severity::Failure), _) => Some(Tested { ends, busbw: None, floor }),
        (Some(Severity::NotRun), _) | (_, None) => None,
        (_, Some((busbw, row))) => {
            let floor = row.floor.as_ref().map_or(floor, |own| own.value);
            found.measurements.push(row);
            Some(Tested { ends, busbw: Some(busbw), floor })
        }
    };
    (found, tested)
}

fn describe(fault: Fault, names: &[String], tested: &[Tested]) -> Finding {
    let readings = |trials: &[usize]| {
        let reading = |&trial: &usize| {
            let Tested { ends: (a, b), busbw, .. } = tested[trial];
            let speed = busbw.map_or("no result".into(), |busbw| format!("{} GB/s", figure(busbw)));
            format!("{} with {}: {speed}", names[a], names[b])
        };
        let floor = trials.first().map(|&trial| figure(tested[trial].floor)).unwrap_or_default();
        let best = figure(tested.iter().filter_map(|pair| pair.busbw).fold(0.0, f64::max));
        let readings = Vec::from_iter(trials.iter().take(EXAMPLES).map(reading)).join("; ");
        format!("{readings}; the floor is {floor}, and the best pair gives {best}")
    };
    let pairs = |trials: &[usize]| Subject::Paths {
        paths: trials.iter().map(|&trial| subject(names, tested[trial].ends)).collect(),
    };
    match fault {
        Fault::Port { port, trials } => {
            Finding::new(Code::NCCL_NODE_SLOW, Subject::host(&names[port]), readings(&trials))
        }
        Fault::Pair { trial } => {
            Finding::new(Code::NCCL_PAIRS_SLOW, pairs(&[trial]), readings(&[trial]))
                .cause("one of these two nodes, or the path between them")
                .fix("test each of them with a node that is known to be good")
        }
        Fault::Paths { trials, .. } => {
            Finding::new(Code::NCCL_PAIRS_SLOW, pairs(&trials), readings(&trials))
        }
        Fault::Rail { trials, .. } | Fault::Fleet { trials } => {
            Finding::new(Code::NCCL_PAIRS_SLOW, Subject::Fleet, readings(&trials))
        }
        Fault::Untested { port } => Finding::new(
            Code::TOO_FEW_NODES,
            Subject::host(&names[port]),
            "no good node was left to pair it with",
        ),
    }
}
