//! Runs the test on all the nodes and judges it. If it is slow, pairs then find the node.

use fabprov_fleet::interrupt;
use fabprov_fleet::profiles::Profile;

use super::nodes::Nodes;
use super::output::Output;
use super::pairs;
use super::watch::interrupted;
use crate::logs::{Kind, Standard};
use crate::{Code, Finding, Log, Measurement, Settings, Severity, Subject, Validation};

pub trait Launcher {
    /// `label` names the job in progress lines. The job is over when this returns.
    async fn launch(&self, nodes: &Nodes, label: &str) -> Launched;
}

#[derive(Default)]
pub struct Launched {
    /// Those that it ran on.
    pub nodes: Vec<String>,
    pub output: Output,
    /// Why it did not end well, by the launcher's account.
    pub failure: Option<Finding>,
    /// About the job itself, such as that it is still there.
    pub notes: Vec<Finding>,
}

impl Launched {
    pub fn failed(failure: Finding) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

pub struct Campaign<'a, L> {
    pub launcher: &'a L,
    pub settings: &'a Settings,
    /// Without one, the log's rank lines choose it.
    pub profile: Option<&'a Profile>,
    pub gpus: usize,
}

impl<L: Launcher> Campaign<'_, L> {
    pub async fn run(&self, nodes: &Nodes, found: &mut Validation) {
        let (mut all, names) = self.trial(nodes, "all nodes", Subject::Fleet).await;
        let slow = all.findings.iter().any(|finding| finding.code == Code::NCCL_SLOW);
        let floor = all.measurements.iter().find_map(|measurement| measurement.floor.as_ref());
        if let Some(floor) = floor.filter(|_| slow && names.len() > 2) {
            let pairs = pairs::locate(self, &names, floor.value).await;
            if pairs.findings.iter().all(|finding| finding.severity == Severity::Warning) {
                for finding in all.findings.iter_mut().filter(|f| f.code == Code::NCCL_SLOW) {
                    finding.cause = "each node is fast in a pair, so it shows only at scale: \
                                     a switch's uplinks, congestion, or one port that two nodes don't fill"
                        .into();
                    finding.fix =
                        "run the rdma suite with --all-pairs, or have the switches checked".into();
                }
            }
            all.absorb(pairs);
        }
        found.absorb(all);
    }

    /// One job, judged, and the nodes that it ran on.
    pub async fn trial(
        &self,
        nodes: &Nodes,
        label: &str,
        subject: Subject,
    ) -> (Validation, Vec<String>) {
        let Launched { nodes: names, output, failure, notes } = match interrupt::is_requested() {
            true => Launched::failed(interrupted()),
            false => self.launcher.launch(nodes, label).await,
        };
        let super::Settings { floors, env, .. } = &self.settings.suites.nccl_tests;
        let mut found = output.reader.judge(&Standard {
            catalog: Some(&self.settings.profiles.catalog),
            expect: Some(Kind::NcclTests),
            ring: env.get("NCCL_ALGO").is_some_and(|name| name.eq_ignore_ascii_case("ring")),
            ..Standard::new(subject.clone(), self.profile, floors)
        });

        let asked = (nodes.count() * self.gpus, nodes.count());
        let listed = output.reader.ranks_and_nodes();
        // A log that has lost its head still shows the ranks, in the ratio of busbw to algbw.
        let as_asked = |figure: &Measurement| {
            listed.map_or(figure.settings.ranks == Some(asked.0), |listed| listed == asked)
        };
        if !found.measurements.iter().all(as_asked) {
            let (ranks, hosts) = listed.unwrap_or_default();
            let evidence = format!(
                "{} ranks were started on {} nodes, but the log lists {ranks} on {hosts}",
                asked.0, asked.1
            );
            found.add(Finding::new(Code::WRONG_JOB_SIZE, subject.clone(), evidence));
            // Such figures are of some other test.
            found.findings.retain(|finding| finding.code != Code::NCCL_SLOW);
            found.measurements.clear();
        }
        if let Some(failure) = failure {
            add_failure(failure, &subject, &output, &mut found);
        }
        found.findings.extend(notes);
        if !output.text.is_empty() {
            let words =
                label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let name = format!("nccl-tests-{}", Vec::from_iter(words).join("-"));
            found.logs.push(Log { name, text: output.text });
        }
        (found, names)
    }
}

/// Joins the launcher's account to the log's, keeping whichever says more.
fn add_failure(failure: Finding, subject: &Subject, output: &Output, found: &mut Validation) {
    let consequences = [Code::LOG_CUT_SHORT, Code::LOG_NO_FLOOR];
    found.findings.retain(|finding| !consequences.contains(&finding.code));
    if failure.code != Code::TEST_CRASHED {
        // Ranks that are being stopped complain.
        found.findings.retain(|finding| finding.code != Code::TEST_CRASHED);
    }
    if [Code::JOB_CANCELLED, Code::INTERRUPTED].contains(&failure.code) {
        let lost_peers = [Code::TEST_BOOTSTRAP, Code::TEST_RDMA_ERROR];
        found.findings.retain(|finding| !lost_peers.contains(&finding.code));
    }
    let dead = |finding: &&mut Finding| {
        finding.severity == Severity::Failure && finding.code != Code::NCCL_SLOW
    };
    match found.findings.iter_mut().find(dead) {
        Some(finding) if failure.code == Code::TEST_CRASHED => finding.output = output.ending(),
        _ => {
            let output = failure.output.clone().or_else(|| output.ending());
            let subject =
                if failure.subject == Subject::Fleet { subject } else { &failure.subject }.clone();
            found.add(Finding { subject, output, ..failure });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_lose_their_peers_to_a_cancellation_are_no_fault() {
        let codes = |ending| {
            let finding = |code| Finding::new(code, Subject::Fleet, "");
            let findings = vec![finding(Code::TEST_RDMA_ERROR)];
            let mut found = Validation { findings, ..Validation::default() };
            add_failure(finding(ending), &Subject::Fleet, &Output::default(), &mut found);
            Vec::from_iter(found.findings.iter().map(|finding| finding.code))
        };
        assert_eq!(codes(Code::JOB_CANCELLED), [Code::JOB_CANCELLED]);
        assert_eq!(codes(Code::TEST_CRASHED), [Code::TEST_RDMA_ERROR]);
    }
}
