//! A run as a JUnit report. What did not run is an `error`, as CI shows `skipped` as a success.

use std::collections::BTreeMap;
use std::fmt::Write;

use fabprov_validate::{CheckResult, Validation};

use super::by_host;
use super::text::{self, printable};
use crate::runs::{HostReport, Run, Service, Status};

const FAILURE: &str = "failure";
const ERROR: &str = "error";
const SKIPPED: &str = "skipped";

struct Case {
    host: String,
    name: String,
    /// The element for a case that did not pass, and its text.
    problem: Option<(&'static str, String)>,
}

fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn checks(validation: &Validation) -> impl Iterator<Item = (&str, Case)> {
    by_host::worst(validation).into_iter().map(|((suite, host, check), row)| {
        let reason = row.reason.clone().unwrap_or_default();
        let explain = || {
            let findings = validation.findings.iter().filter(|it| it.code.id() == reason);
            let own = findings
                .filter(|it| it.subject.hosts().is_empty() || it.subject.hosts().contains(&host));
            let lines = own.map(|it| {
                format!(
                    "\n{}: {}\ncause: {}\nfix: {}",
                    it.subject,
                    it.full_evidence(),
                    it.cause,
                    it.fix
                )
            });
            reason.clone() + &lines.collect::<String>()
        };
        let problem = match row.result {
            CheckResult::Pass => None,
            CheckResult::Fail => Some((FAILURE, explain())),
            CheckResult::NotRun => Some((ERROR, format!("not run: {}", explain()))),
            CheckResult::Waived | CheckResult::NotApplicable => Some((SKIPPED, reason.clone())),
        };
        (suite, Case { host: host.into(), name: format!("{suite}.{check}"), problem })
    })
}

fn tasks(host: &HostReport) -> Vec<Case> {
    let case = |name: String, problem| Case { host: host.name.clone(), name, problem };
    let mut cases = Vec::new();
    cases.extend(
        host.error.as_ref().map(|it| case("connect".into(), Some((ERROR, text::error(it))))),
    );
    for task in &host.tasks {
        let outcome = &task.outcome;
        let said = outcome.error.as_ref().map(text::error).or(outcome.reason.clone());
        let element = match outcome.status {
            Status::Failed => Some(FAILURE),
            Status::Held | Status::Blocked => Some(ERROR),
            Status::Skipped | Status::Tolerated => Some(SKIPPED),
            _ => None,
        };
        cases.push(case(
            format!("tasks.{}", task.title()),
            element.map(|it| (it, said.unwrap_or_default())),
        ));
    }
    if host.service.as_ref().is_some_and(Service::is_unsettled) {
        let said = super::service::lines(std::slice::from_ref(host));
        cases.push(case("drain".into(), Some((ERROR, said))));
    }
    cases
}

pub fn render(run: &Run) -> String {
    let mut suites = BTreeMap::<&str, Vec<Case>>::new();
    let of_hosts = run.hosts.iter().flat_map(tasks).map(|case| ("hosts", case));
    // So that no run that went wrong can look green, whatever it lacks.
    let exit = run.exit_code.unwrap_or_default();
    let problem = (exit != 0)
        .then(|| (if exit == 1 { FAILURE } else { ERROR }, format!("it exited with {exit}")));
    let whole = ("run", Case { host: "fabprov".into(), name: "run".into(), problem });
    for (suite, case) in of_hosts.chain(run.validation.iter().flat_map(checks)).chain([whole]) {
        suites.entry(suite).or_default().push(case);
    }
    let mut xml =
        String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"fabprov\">\n");
    for (suite, cases) in suites {
        let count =
            |element| cases.iter().flat_map(|it| &it.problem).filter(|it| it.0 == element).count();
        let ([failures, errors, skipped], tests) =
            ([FAILURE, ERROR, SKIPPED].map(count), cases.len());
        let _ = writeln!(
            xml,
            r#"  <testsuite name="{suite}" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}">"#
        );
        for Case { host, name, problem } in cases {
            let inside = problem.map(|(element, text)| {
                let message = escape(text.lines().next().unwrap_or_default());
                format!(r#"<{element} message="{message}">{}</{element}>"#, escape(&text))
            });
            let (host, name, inside) = (escape(&host), escape(&name), inside.unwrap_or_default());
            let _ = writeln!(
                xml,
                r#"    <testcase classname="{host}" name="{name}">{inside}</testcase>"#
            );
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
