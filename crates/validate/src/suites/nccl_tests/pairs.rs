//! Finds the slow node of a slow job, by testing pairs as the `rdma` suite tests ports.

use super::job::Expected;
use super::launcher::Launched;
use crate::locate::{Fault, Locator, Pair, Trial};
use crate::logs::Report;
use crate::results::{Code, Detail, Finding, Measurement, Severity, Subject, figure};

const EXAMPLES: usize = 4;

struct Tested {
    ends: Pair,
    /// None if the test died.
    busbw: Option<f64>,
    floor: f64,
}

pub struct Search<'a> {
    expected: Expected<'a>,
    names: &'a [String],
    /// That of the whole job. It serves where pairs have none of their own.
    floor: f64,
    locator: Locator,
    tested: Vec<Tested>,
    /// A pair did not get to run, and so says nothing about its nodes.
    is_abandoned: bool,
    pub findings: Vec<Finding>,
    pub measurements: Vec<Measurement>,
}

impl<'a> Search<'a> {
    /// `None` unless the job on all of `names` was slow, and pairs can tell more.
    pub fn after(whole: &Report, names: &'a [String], expected: Expected<'a>) -> Option<Self> {
        let floor = whole.measurements.iter().find_map(|it| it.floor.as_ref())?.value;
        let locator = Locator::of_hosts(names.len(), expected.setup.suite.tolerance.0);
        let (tested, findings, measurements) = Default::default();
        let search = Self {
            expected,
            names,
            floor,
            locator,
            tested,
            is_abandoned: false,
            findings,
            measurements,
        };
        (whole.has(Code::NCCL_SLOW) && names.len() > 2).then_some(search)
    }

    /// Empty at the end.
    pub fn next_round(&mut self) -> Vec<Pair> {
        if self.is_abandoned { Vec::new() } else { self.locator.next_round_of_hosts() }
    }

    pub fn record(&mut self, ends: Pair, job: &Launched) {
        let mut report = self.expected.judge(job, 2, subject(self.names, ends));
        // The locator says whose fault a slow pair is.
        report.findings.retain(|it| ![Code::NCCL_SLOW, Code::LOG_NO_FLOOR].contains(&it.code));
        let largest = report.measurements.into_iter().rev().find_map(|row| match row.detail {
            Some(Detail::TableRow { in_place_busbw, .. }) => {
                Some((row.stat.median.min(in_place_busbw), row))
            }
            _ => None,
        });
        let gravest = report.findings.iter().map(|finding| finding.severity).min();
        self.findings.extend(report.findings);
        let (busbw, floor) = match (gravest, largest) {
            (Some(Severity::Failure), _) => (None, self.floor),
            (Some(Severity::NotRun), _) | (_, None) => return self.is_abandoned = true,
            (_, Some((busbw, row))) => {
                let floor = row.floor.as_ref().map_or(self.floor, |own| own.value);
                self.measurements.push(row);
                (Some(busbw), floor)
            }
        };
        self.locator.record(Trial { ends, score: busbw.unwrap_or(0.0) / floor });
        self.tested.push(Tested { ends, busbw, floor });
    }

    pub fn conclude(&mut self) {
        if !self.is_abandoned && !self.tested.is_empty() {
            let faults = self.locator.conclude().into_iter();
            self.findings.extend(faults.map(|fault| describe(fault, self.names, &self.tested)));
        }
    }
}

fn subject(names: &[String], (a, b): Pair) -> Subject {
    Subject::pair(Subject::host(&names[a]), Subject::host(&names[b]))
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
