//! What each suite has checked, and which hosts are good.

use std::collections::BTreeMap;
use std::fmt::Write;

use fabprov_validate::{CheckResult, Coverage, Suite, Validation, Verdict};

use super::text::{host_list, printable};

const WORDS: [(CheckResult, &str); 5] = [
    (CheckResult::Pass, "passed"),
    (CheckResult::Fail, "failed"),
    (CheckResult::NotRun, "not run"),
    (CheckResult::Waived, "waived"),
    (CheckResult::NotApplicable, "not applicable"),
];

pub fn render(validation: &Validation) -> String {
    let mut text = String::new();
    for rows in validation.coverage.chunk_by(|a, b| a.suite == b.suite) {
        let counts = WORDS.iter().filter_map(|(result, word)| {
            let count: usize =
                rows.iter().filter(|row| row.result == *result).map(|row| row.subjects).sum();
            (count > 0).then(|| format!("{count} {word}"))
        });
        let _ = writeln!(text, "  {}: {}", rows[0].suite, Vec::from_iter(counts).join(", "));
        for line in gaps(rows, validation) {
            let _ = writeln!(text, "    {}", printable(&line));
        }
    }
    if text.is_empty() {
        return text;
    }
    format!("Checks\n{text}{}", hosts(validation))
}

/// The checks that came to no judgement, unless a finding has said why.
fn gaps(rows: &[Coverage], validation: &Validation) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, (Vec<&str>, Vec<&str>)>::new();
    for row in rows {
        let reason = row.reason.as_deref().unwrap_or_default();
        let is_told = || validation.findings.iter().any(|finding| finding.code.id() == reason);
        let (word, reason) = match row.result {
            CheckResult::NotRun if !is_told() => ("not run", reason),
            // Many of its checks are for other machines, and their names say enough.
            CheckResult::NotApplicable if row.suite == Suite::Health.name() => {
                ("not applicable", "")
            }
            CheckResult::NotApplicable => ("not applicable", reason),
            _ => continue,
        };
        let (checks, hosts) = by_reason.entry((row.result, word, reason)).or_default();
        checks.push(&row.check);
        hosts.extend(row.hosts.iter().map(String::as_str));
    }
    let mut lines = Vec::new();
    for ((_, word, reason), (mut checks, hosts)) in by_reason {
        checks.dedup();
        let checks = checks.join(", ");
        lines.push(match reason {
            "" => format!("{word}: {checks}"),
            _ if hosts.is_empty() => format!("{word}: {checks}: {reason}"),
            _ => format!("{word} on {}: {checks}: {reason}", folded(hosts)),
        });
    }
    lines
}

fn hosts(validation: &Validation) -> String {
    let words =
        [(Verdict::Pass, "Good"), (Verdict::Fail, "Failed"), (Verdict::Incomplete, "Not proven")];
    let lines = words.into_iter().filter_map(|(verdict, word)| {
        let own = validation.verdicts.iter().filter(|(_, own)| **own == verdict);
        let names: Vec<_> = own.map(|(name, _)| name.as_str()).collect();
        (!names.is_empty()).then(|| format!("{word}: {}\n", printable(&folded(names))))
    });
    lines.collect()
}

fn folded(mut names: Vec<&str>) -> String {
    names.sort_by_key(|name| (name.len(), *name));
    names.dedup();
    host_list(&names)
}
