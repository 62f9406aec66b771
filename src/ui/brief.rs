//! A run as one line, fit for a drain reason.

use fabprov_validate::{CheckResult, Severity, Verdict};

use super::text::printable;
use crate::runs::{Run, Service};

const LONGEST: usize = 200;

fn first_problem(run: &Run) -> Option<String> {
    let validation = run.validation.as_ref()?;
    let mut problems = validation.findings.iter().filter(|it| it.severity != Severity::Warning);
    if let Some(first) = problems.next().filter(|_| validation.verdict != Verdict::Pass) {
        let more = Some(problems.count())
            .filter(|more| *more > 0)
            .map(|more| format!(" (and {more} more)"));
        return Some(format!(
            "{}{}: {}: {}",
            first.code.id(),
            more.unwrap_or_default(),
            first.subject,
            first.full_evidence()
        ));
    }
    let row = validation.coverage.iter().find(|row| row.result == CheckResult::NotRun)?;
    Some(format!("{}: {}", row.check, row.reason.as_deref().unwrap_or_default()))
}

pub fn line(run: &Run) -> String {
    let of_scheduler = run.hosts.iter().find_map(|host| match &host.service {
        Some(Service::Stuck { error }) => Some(format!("{}: {error}", host.name)),
        Some(Service::KeptOut { reason }) => Some(format!("{} is out: {reason}", host.name)),
        _ => None,
    });
    let problem = first_problem(run).or(of_scheduler).unwrap_or_else(|| "it was stopped".into());
    let line = match run.exit_code {
        Some(0) => "pass".into(),
        Some(1) => format!("fail: {problem}"),
        _ => format!("incomplete: {problem}"),
    };
    printable(&line).replace(['\n', '\t'], " ").chars().take(LONGEST).chain(['\n']).collect()
}
