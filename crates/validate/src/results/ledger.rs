//! Every check of a validation. The verdicts come from here alone; findings only explain them.

use std::collections::{BTreeMap, BTreeSet};

use super::code::{Code, Severity};
use super::codes;
use super::coverage::{CheckResult, Coverage, Verdict};
use super::finding::Finding;
use super::measurement::Measurement;
use super::sheet::{Entry, Progress, Sheet};
use super::subject::Subject;
use super::suite::Suite;
use super::validation::Validation;
use super::waiver::Waiver;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// By the name of a suite, or of what else has checks, such as `baseline`.
    sheets: Vec<(&'static str, Sheet)>,
    pub waivers: Vec<Waiver>,
}

impl Ledger {
    pub fn sheet(&mut self, name: &'static str) -> &mut Sheet {
        let index = self.sheets.iter().position(|(own, _)| *own == name).unwrap_or_else(|| {
            self.sheets.push((name, Sheet::default()));
            self.sheets.len() - 1
        });
        &mut self.sheets[index].1
    }

    /// Adds the checks of other hosts, which were validated by themselves.
    pub fn absorb(&mut self, other: Self) {
        self.waivers = other.waivers;
        other.sheets.into_iter().for_each(|(name, sheet)| self.sheet(name).absorb(sheet));
    }

    /// For a host that these suites never saw, with the finding that says why.
    pub fn leave_out(&mut self, suites: &[Suite], finding: &Finding) {
        for suite in suites {
            self.sheet(suite.name()).check("host", &finding.subject).blocked([finding.clone()]);
        }
    }

    /// Counts as judged the figures with no floor for which `has_baseline` holds.
    pub fn judge_by_baseline(&mut self, has_baseline: impl Fn(&Measurement) -> bool) {
        let checks = self.sheets.iter_mut().flat_map(|(_, sheet)| &mut sheet.checks);
        for entry in checks.flat_map(|(_, entries)| entries.values_mut()) {
            entry.unjudged.retain(|(measurement, _)| !has_baseline(measurement));
        }
    }

    pub fn conclude(&self) -> Validation {
        let mut validation = Validation::default();
        let mut results = BTreeMap::<&str, BTreeSet<CheckResult>>::new();
        let everyone = self.hosts();
        for (suite, sheet) in &self.sheets {
            for (check, entries) in &sheet.checks {
                let mut rows = BTreeMap::<_, (BTreeSet<&str>, usize)>::new();
                for (subject, entry) in entries {
                    let (result, reason) =
                        self.settle(suite, subject, entry, &mut validation.findings);
                    let (hosts, subjects) = rows.entry((result, reason)).or_default();
                    *subjects += 1;
                    match subject {
                        Subject::Fleet => hosts.extend(&everyone),
                        _ => hosts.extend(subject.hosts()),
                    }
                }
                for ((result, reason), (hosts, subjects)) in rows {
                    for host in &hosts {
                        results.entry(host).or_default().insert(result);
                    }
                    let mut hosts: Vec<_> = hosts.into_iter().map(str::to_owned).collect();
                    hosts.sort_by_key(String::len);
                    let (suite, check) = (suite.to_string(), check.clone());
                    validation.coverage.push(Coverage {
                        suite,
                        check,
                        result,
                        hosts,
                        subjects,
                        reason,
                    });
                }
            }
            validation.suites.extend(suite.parse::<Suite>());
            validation.findings.extend(sheet.warnings.iter().cloned());
            validation.measurements.extend(sheet.measurements.iter().cloned());
            validation.sensors.extend(sheet.sensors.iter().cloned());
            validation.logs.extend(sheet.logs.iter().cloned());
            validation.curves.extend(sheet.curves.iter().cloned());
            validation.fabric = validation.fabric.or_else(|| sheet.fabric.clone());
        }
        validation.verdict = Verdict::of(validation.coverage.iter().map(|row| row.result));
        let verdicts = results.into_iter().map(|(host, own)| (host.to_owned(), Verdict::of(own)));
        validation.verdicts = verdicts.collect();
        order(&mut validation.findings);
        validation.fabric.iter().for_each(|map| map.annotate(&mut validation.findings, false));
        validation
    }

    fn hosts(&self) -> BTreeSet<&str> {
        let checks = self.sheets.iter().flat_map(|(_, sheet)| &sheet.checks);
        checks.flat_map(|(_, entries)| entries.keys()).flat_map(Subject::hosts).collect()
    }

    /// One check's result on one subject, with the reason. Its findings go to `shown`.
    fn settle(
        &self,
        suite: &str,
        subject: &Subject,
        entry: &Entry,
        shown: &mut Vec<Finding>,
    ) -> (CheckResult, Option<String>) {
        let (mut gravest, mut waived) = (None::<&Finding>, None::<(Severity, String)>);
        for finding in entry.findings.iter().chain(entry.unjudged.iter().map(|(_, it)| it)) {
            let waivers = self.waivers.iter().filter(|it| it.is_for(suite, subject, finding));
            match waivers.min_by_key(|waiver| waiver.expired.is_some()) {
                Some(waiver @ Waiver { expired: None, .. }) => {
                    let evidence = format!("{} ({})", finding.evidence, waiver.note());
                    shown.push(Finding {
                        severity: Severity::Warning,
                        evidence,
                        ..finding.clone()
                    });
                    let own =
                        (finding.severity, format!("{}, {}", finding.code.id(), waiver.note()));
                    waived = waived.into_iter().chain([own]).min();
                    continue;
                }
                Some(Waiver { expired: Some(day), code, .. }) => {
                    let evidence = format!("the waiver of {} ended on {day}", code.id());
                    shown.push(Finding::new(Code::WAIVER_EXPIRED, Subject::Fleet, evidence));
                }
                None => {}
            }
            shown.push(finding.clone());
            gravest = gravest.into_iter().chain([finding]).min_by_key(|it| it.severity);
        }
        let gravest = gravest.map(|finding| (finding.severity, finding.code.id().to_owned()));
        let (result, reason) = match (gravest, &entry.progress, waived) {
            (Some((Severity::Failure, code)), ..) => (CheckResult::Fail, code),
            (Some((Severity::NotRun, code)), ..) => (CheckResult::NotRun, code),
            (_, Progress::NeverReached, _) => (CheckResult::NotRun, "it was never reached".into()),
            (_, Progress::NotRun(reason), _) => (CheckResult::NotRun, reason.clone()),
            (_, Progress::Blocked, Some((Severity::NotRun, note))) => (CheckResult::Waived, note),
            (_, Progress::Blocked, _) => (CheckResult::NotRun, "nothing was left to judge".into()),
            (_, _, Some((_, note))) => (CheckResult::Waived, note),
            (_, Progress::NotApplicable(reason), None) => {
                (CheckResult::NotApplicable, reason.clone())
            }
            (_, Progress::Judged, None) => return (CheckResult::Pass, None),
        };
        (result, Some(reason))
    }
}

/// The gravest first, causes before their symptoms, and each once.
fn order(findings: &mut Vec<Finding>) {
    let mut ranks = BTreeMap::new();
    for (position, finding) in findings.iter().enumerate() {
        ranks.entry(finding.code).or_insert_with(|| (codes::rank(finding.code), position));
    }
    findings.sort_by(|a, b| (a.severity, ranks[&a.code], a).cmp(&(b.severity, ranks[&b.code], b)));
    findings.dedup();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str) -> Subject {
        Subject::host(name)
    }

    fn with_one_pass() -> Ledger {
        let mut ledger = Ledger::default();
        for name in ["a", "b"] {
            ledger.sheet("gpu").check("first", &host(name)).judged([]);
        }
        ledger
    }

    fn waiver(code: Code, hosts: &[&str]) -> Waiver {
        let hosts = Some(hosts.iter().map(|name| name.to_string()).collect());
        Waiver { code, hosts, reason: Some("ticket 7".into()), expired: None }
    }

    fn verdicts(ledger: &Ledger) -> Vec<Verdict> {
        let validation = ledger.conclude();
        [validation.verdict].into_iter().chain(validation.verdicts.into_values()).collect()
    }

    #[test]
    fn a_pass_needs_a_check_that_passed_and_none_left_open() {
        use Verdict::*;
        let mut ledger = Ledger::default();
        assert_eq!(verdicts(&ledger), [Incomplete]);
        ledger.sheet("gpu").check("absent", &host("a")).not_applicable("it has none");
        assert_eq!(verdicts(&ledger), [Incomplete, Incomplete]);

        let mut ledger = with_one_pass();
        assert_eq!(verdicts(&ledger), [Pass, Pass, Pass]);
        ledger.sheet("gpu").expect("second", &host("b"));
        assert_eq!(verdicts(&ledger), [Incomplete, Pass, Incomplete]);
        assert!(ledger.conclude().findings.is_empty());
    }

    #[test]
    fn a_later_judgement_does_not_cover_a_part_that_was_not_run() {
        let mut ledger = with_one_pass();
        ledger.sheet("gpu").check("copies", &host("a")).not_run("one peer was busy");
        ledger.sheet("gpu").check("copies", &host("a")).judged([]);
        assert_eq!(ledger.conclude().verdict, Verdict::Incomplete);
    }

    #[test]
    fn a_waiver_holds_for_its_code_its_hosts_and_its_days() {
        use Verdict::*;
        let mut ledger = with_one_pass();
        for name in ["a", "b"] {
            let finding = Finding::new(Code::GPU_GEMM_SLOW, host(name), "");
            ledger.sheet("gpu").check("gemm", &host(name)).judged([finding]);
        }
        ledger.waivers = vec![waiver(Code::GPU_GEMM_SLOW, &["a"]), waiver(Code::BUSY, &["b"])];
        assert_eq!(verdicts(&ledger), [Fail, Pass, Fail]);
        ledger.waivers[0].expired = Some("2026-01-31".into());
        assert_eq!(verdicts(&ledger), [Fail, Fail, Fail]);
        assert!(ledger.conclude().findings.iter().any(|it| it.code == Code::WAIVER_EXPIRED));
    }

    #[test]
    fn waiving_what_broke_a_check_does_not_make_it_a_pass() {
        let mut ledger = with_one_pass();
        let hung = Finding::new(Code::BENCH_HUNG, host("a"), "");
        ledger.sheet("gpu").check("gemm", &host("a")).blocked([hung]);
        ledger.waivers = vec![waiver(Code::BENCH_HUNG, &["a"])];
        assert_eq!(ledger.conclude().verdict, Verdict::Incomplete);
    }

    #[test]
    fn a_fault_between_hosts_fails_the_run_and_no_host() {
        let mut ledger = with_one_pass();
        let paths = Subject::Paths { paths: vec![Subject::pair(host("a"), host("b"))] };
        ledger.sheet("rdma").add(Finding::new(Code::RDMA_PATHS_SLOW, paths, ""));
        assert_eq!(verdicts(&ledger), [Verdict::Fail, Verdict::Pass, Verdict::Pass]);
    }
}
