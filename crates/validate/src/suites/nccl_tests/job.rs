//! Judges one job by its log and by its launcher's account.

use fabprov_fleet::profiles::Profile;

use super::launcher::Launched;
use super::output::Output;
use super::settings::{Settings, Setup};
use crate::logs::{Kind, Report, Standard};
use crate::results::{Code, Finding, Measurement, Severity, Subject};

/// What every job of one validation is held to.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub setup: Setup<'a>,
    /// Without one, the log's rank lines choose it.
    pub profile: Option<&'a Profile>,
    /// Of each node.
    pub gpus: usize,
}

impl Expected<'_> {
    /// Of a job that was started on so many `nodes`.
    pub fn judge(&self, job: &Launched, nodes: usize, subject: Subject) -> Report {
        let Launched { output, failure, notes, .. } = job;
        let Settings { floors, env, .. } = self.setup.suite;
        let mut found = output.reader.examine(&Standard {
            catalog: Some(&self.setup.profiles.catalog),
            expect: Some(Kind::NcclTests),
            ring: env.get("NCCL_ALGO").is_some_and(|name| name.eq_ignore_ascii_case("ring")),
            ..Standard::new(subject.clone(), self.profile, floors)
        });

        let asked = (nodes * self.gpus, nodes);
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
            found.discard_figures();
        }
        if let Some(failure) = failure.clone() {
            add_failure(failure, &subject, output, &mut found);
        }
        found.findings.extend(notes.iter().cloned());
        found
    }
}

/// Joins the launcher's account to the log's, keeping whichever says more.
fn add_failure(failure: Finding, subject: &Subject, output: &Output, found: &mut Report) {
    found.is_whole = false;
    let consequences = [Code::LOG_CUT_SHORT, Code::LOG_NO_FLOOR];
    found.findings.retain(|finding| !consequences.contains(&finding.code));
    if failure.code != Code::TEST_CRASHED {
        // Ranks that are being stopped complain.
        let complaints = [Code::TEST_CRASHED, Code::TEST_PEER_LOST];
        found.findings.retain(|finding| !complaints.contains(&finding.code));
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
            let mut found = Report { findings, ..Report::default() };
            add_failure(finding(ending), &Subject::Fleet, &Output::default(), &mut found);
            Vec::from_iter(found.findings.iter().map(|finding| finding.code))
        };
        assert_eq!(codes(Code::JOB_CANCELLED), [Code::JOB_CANCELLED]);
        assert_eq!(codes(Code::TEST_CRASHED), [Code::TEST_RDMA_ERROR]);
    }
}
