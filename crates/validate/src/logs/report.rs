//! What a log has shown.

use crate::results::{Code, Finding, Measurement, Severity, Sheet, Subject};

/// The three flags are set from the log itself. So dropping a finding, as one that another explains,
/// can't make a pass.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub measurements: Vec<Measurement>,
    /// It has figures, and goes on to the test's end.
    pub is_whole: bool,
    /// The test checked its data.
    pub is_checked: bool,
    pub is_held_to_a_floor: bool,
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn has(&self, code: Code) -> bool {
        self.findings.iter().any(|finding| finding.code == code)
    }

    pub fn has_failed(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Failure)
    }

    /// Its figures are not of the test that was meant, or not of a run that ended well.
    pub fn discard_figures(&mut self) {
        self.measurements.clear();
        (self.is_whole, self.is_held_to_a_floor) = (false, false);
    }

    /// Closes one check of a suite.
    pub fn enter(&self, check: &str, subject: &Subject, sheet: &mut Sheet) {
        let is_judged = self.is_whole && self.is_checked && self.is_held_to_a_floor;
        close(sheet, check, subject, is_judged, self.findings.clone());
    }

    pub(super) fn enter_by_itself(mut self, subject: &Subject, sheet: &mut Sheet) {
        let mut take = |codes: &[Code]| {
            Vec::from_iter(self.findings.extract_if(.., |it| codes.contains(&it.code)))
        };
        let data = take(&[Code::WRONG_DATA, Code::LOG_UNCHECKED]);
        let speed = take(&[
            Code::NCCL_SLOW,
            Code::DEEPEP_SLOW,
            Code::DEEPEP_SINGLE_NIC,
            Code::LOG_NO_FLOOR,
            Code::LOG_ONE_RANK,
            Code::LOG_OTHER_GPU,
        ]);
        close(sheet, "run", subject, self.is_whole, self.findings);
        close(sheet, "data", subject, self.is_checked, data);
        close(sheet, "speed", subject, self.is_held_to_a_floor, speed);
        sheet.measurements = self.measurements;
    }
}

fn close(
    sheet: &mut Sheet,
    check: &str,
    subject: &Subject,
    is_judged: bool,
    findings: Vec<Finding>,
) {
    let ticket = sheet.check(check, subject);
    if is_judged { ticket.judged(findings) } else { ticket.blocked(findings) }
}
