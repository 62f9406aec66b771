//! The docs keep step with the source.

use fabprov::validate::{Code, Severity};

#[test]
fn findings_md_has_a_row_for_every_code_and_no_other() {
    let row = |code: &Code| {
        let severity = match code.severity() {
            Severity::Failure => "fail",
            Severity::NotRun => "not run",
            Severity::Warning => "warning",
        };
        let (cause, fix) = code.advice();
        format!("| `{}` | {severity} | {cause} | {fix} |", code.id())
    };
    let expected: Vec<_> = Code::ALL.iter().map(row).collect();
    let (_, tables) = include_str!("../../docs/findings.md").split_once("## Codes").unwrap();
    let listed: Vec<_> = tables.lines().filter(|line| line.starts_with("| `")).collect();
    assert!(listed == expected, "the rows should be:\n{}", expected.join("\n"));
}
