//! A site's own checks: the inventory's `[checks.NAME]`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_protocol::{Ending, Job};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::results::{Code, Finding, Sheet, Subject};

codes! {
    SITE_CHECK_FAILED "site-check-failed" Failure
        "a check under [checks] did not exit with 0"
        "run its command on the host"
}

/// As in Automake's tests.
const NOT_RUN: i32 = 77;
const LONGEST_LINE: usize = 300;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteCheck {
    run: Script,
    fix: Option<String>,
}

/// A script that says nothing could never fail.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Script(String);

impl TryFrom<String> for Script {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("the command is empty") } else { Ok(Self(text)) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ran {
    ending: Ending,
    last_line: String,
}

pub fn name_of(check: &str) -> String {
    format!("checks.{check}")
}

/// A check on a host that was lost has no entry.
pub async fn run_all(
    checks: &BTreeMap<String, SiteCheck>,
    target: &Target,
    deadline: Duration,
) -> BTreeMap<String, Ran> {
    let run = async |(name, check): (&String, &SiteCheck)| {
        let job = Job { merge_stderr: true, ..Job::new(["/bin/sh", "-c", &check.run.0], deadline) };
        let last_line = Arc::new(Mutex::new(String::new()));
        let kept = last_line.clone();
        let keep = move |line: String| {
            if !line.trim().is_empty() {
                *kept.lock() = line.chars().take(LONGEST_LINE).collect();
            }
        };
        let ending = target.handle.run_job(job, keep).await.ok()?.ending;
        Some((name.clone(), Ran { ending, last_line: last_line.lock().clone() }))
    };
    join_all(checks.iter().map(run)).await.into_iter().flatten().collect()
}

impl SiteCheck {
    pub fn judge(
        &self,
        name: &str,
        host: &Subject,
        Ran { ending, last_line }: &Ran,
        sheet: &mut Sheet,
    ) {
        let check = sheet.check(&name_of(name), host);
        let said = if last_line.is_empty() { String::new() } else { format!(": {last_line}") };
        match ending {
            Ending::Exited(0) => check.judged([]),
            Ending::Exited(NOT_RUN) | Ending::Stopped => {
                check.not_run(format!("it {ending}{said}"))
            }
            _ => {
                let evidence = format!("{name} {ending}{said}");
                let finding = Finding::new(Code::SITE_CHECK_FAILED, host.clone(), evidence);
                let fix = self.fix.clone().unwrap_or(finding.fix.clone());
                check.judged([finding
                    .cause(format!("`{}` does not hold", self.run.0.trim()))
                    .fix(fix)]);
            }
        }
    }
}
