//! The docs keep step with the source.

use std::collections::BTreeSet;

use fabprov_validate::{Code, Severity, topics};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/findings.md");

fn tables() -> String {
    let mut text = String::new();
    for (title, codes) in topics() {
        text += &format!(
            "\n### {}\n\n| Code | Severity | Likely cause | Fix |\n|---|---|---|---|\n",
            title
        );
        for code in codes {
            let severity = match code.severity() {
                Severity::Failure => "fail",
                Severity::NotRun => "not run",
                Severity::Warning => "warning",
            };
            let [cause, fix] = <[_; 2]>::from(code.advice()).map(|text| text.replace('|', "\\|"));
            text += &format!("| `{}` | {severity} | {cause} | {fix} |\n", code.id());
        }
    }
    text
}

#[test]
fn findings_md_has_a_row_for_every_code_and_no_other() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once("\n### ").unwrap();
    let expected = prose.to_owned() + &tables();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(PAGE, expected).unwrap();
    }
    assert!(page == expected, "run `UPDATE_DOCS=1 cargo test --test suites docs`");
}

#[test]
fn no_two_codes_share_an_id() {
    let codes: Vec<Code> = topics().into_iter().flat_map(|(_, codes)| codes).collect();
    assert_eq!(BTreeSet::from_iter(&codes).len(), codes.len());
}
