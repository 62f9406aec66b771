//! Findings and failed tasks. Those that share their advice share a block.

use std::collections::BTreeMap;

use fabprov_validate::{Finding, Severity, Subject, Validation};
use serde::Serialize;

use crate::runs::{Run, Status};
use crate::ui::subjects::fold;
use crate::ui::text::{by_hosts, host_list};

#[derive(Serialize)]
pub struct Block {
    class: &'static str,
    severity: &'static str,
    code: String,
    lines: Vec<Line>,
    output: Option<String>,
    cause: Option<String>,
    fix: Option<String>,
}

#[derive(Serialize)]
struct Line {
    who: String,
    evidence: String,
}

pub fn blocks(run: &Run, validation: &Validation) -> Vec<Block> {
    let mut alike = BTreeMap::<_, Vec<&Finding>>::new();
    for finding in &validation.findings {
        let Finding { severity, code, cause, fix, .. } = finding;
        alike.entry((severity, code, cause, fix)).or_default().push(finding);
    }
    let found = alike.into_iter().map(|((severity, code, cause, fix), findings)| {
        let (class, severity) = match severity {
            Severity::Failure => ("fail", "Fail"),
            Severity::NotRun => ("incomplete", "Not run"),
            Severity::Warning => ("note", "Warning"),
        };
        Block {
            class,
            severity,
            code: code.id().into(),
            lines: lines(&findings),
            output: findings.iter().find_map(|it| it.output.as_deref()).map(plain),
            cause: Some(cause.clone()),
            fix: Some(fix.clone()),
        }
    });
    let mut blocks: Vec<_> = tasks(run).into_iter().chain(found).collect();
    blocks.sort_by_key(|block| ["fail", "incomplete"].map(|class| block.class != class));
    blocks
}

fn plain(output: &str) -> String {
    console::strip_ansi_codes(output).replace("\r\n", "\n").replace('\r', "\n")
}

fn lines(findings: &[&Finding]) -> Vec<Line> {
    let mut subjects = BTreeMap::<String, Vec<&Subject>>::new();
    for finding in findings {
        let own = match &finding.subject {
            Subject::Paths { paths } => paths.iter().collect(),
            subject => vec![subject],
        };
        subjects.entry(finding.full_evidence()).or_default().extend(own);
    }
    let mut groups: Vec<_> = subjects.into_iter().map(|(evidence, who)| (who, evidence)).collect();
    // In natural order, so that `node9` comes before `node10` and ranges fold.
    let order = |subject: &Subject| (subject.host_name().map(str::len), subject.clone());
    groups.iter_mut().for_each(|(who, _)| who.sort_by_cached_key(|subject| order(subject)));
    groups.sort_by_cached_key(|(who, _)| who.first().map(|subject| order(subject)));
    let line = |(who, evidence): (Vec<_>, String)| Line { who: fold(&who), evidence };
    groups.into_iter().map(line).collect()
}

fn tasks(run: &Run) -> Vec<Block> {
    let problems = run.hosts.iter().flat_map(|host| {
        // A suite reports a lost host itself.
        let lost = host.error.as_ref().filter(|_| run.validation.is_none());
        let lost = lost.map(|error| ("connecting", Some(error), None));
        let tasks = host.tasks.iter().filter_map(|task| match task.outcome.status {
            Status::Failed => Some((task.name.as_str(), task.outcome.error.as_ref(), None)),
            Status::Held => Some((task.name.as_str(), None, task.outcome.reason.as_ref())),
            _ => None,
        });
        lost.into_iter().chain(tasks).map(|problem| (host.name.as_str(), problem))
    });
    let blocks = by_hosts(problems).into_iter().flat_map(|(hosts, problems)| {
        let who = host_list(&hosts);
        problems.into_iter().map(move |(task, error, reason)| {
            let details = error.map(|error| error.details().clone()).unwrap_or_default();
            let (class, severity) =
                if error.is_some() { ("fail", "Failed") } else { ("incomplete", "Held") };
            let evidence = reason.cloned().unwrap_or(details.message);
            Block {
                class,
                severity,
                code: task.into(),
                lines: vec![Line { who: who.clone(), evidence }],
                output: details.output.as_deref().map(plain),
                cause: None,
                fix: details.hint,
            }
        })
    });
    blocks.collect()
}
