//! A finding: what is wrong, where, how we know, why, and what to do.

use std::fmt::Display;

use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::{Failure, FailureKind};
use serde::{Deserialize, Serialize};

use super::code::{Code, Severity};
use super::map::SwitchEnd;
use super::subject::Subject;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub subject: Subject,
    pub evidence: String,
    pub cause: String,
    pub fix: String,
    /// The last that a failed program printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// For a finding about a port, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch: Option<Box<SwitchEnd>>,
}

impl Finding {
    pub fn new(code: Code, subject: Subject, evidence: impl Display) -> Self {
        let (cause, fix) = code.advice();
        Self {
            severity: code.severity(),
            code,
            subject,
            evidence: evidence.to_string(),
            cause: cause.to_owned(),
            fix: fix.to_owned(),
            output: None,
            switch: None,
        }
    }

    /// The evidence, and the other end of the port's cable.
    pub fn full_evidence(&self) -> String {
        self.switch
            .as_ref()
            .map_or(self.evidence.clone(), |end| format!("{}; {end}", self.evidence))
    }

    pub fn cause(self, cause: impl Display) -> Self {
        Self { cause: cause.to_string(), ..self }
    }

    pub fn fix(self, fix: impl Display) -> Self {
        Self { fix: fix.to_string(), ..self }
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// For a `check` that gave no figure.
    pub fn of_failure(subject: Subject, check: &str, failure: &Failure) -> Self {
        let code = match failure.kind {
            FailureKind::MissingLibrary => Code::MISSING_LIBRARY,
            FailureKind::Unsupported => Code::UNSUPPORTED,
            FailureKind::Busy => Code::BUSY,
            FailureKind::Failed => Code::BENCH_FAILED,
            FailureKind::Crashed => Code::BENCH_CRASHED,
            FailureKind::Hung => Code::BENCH_HUNG,
            FailureKind::Unreachable => Code::HOST_LOST,
        };
        let details = failure.error.details();
        let finding = Self::new(code, subject, format!("{check}: {}", details.message));
        let fix = details.hint.clone().unwrap_or(finding.fix);
        Self { fix, output: details.output.clone(), ..finding }
    }

    pub fn of_faults(subject: &Subject, check: &str, faults: Faults) -> Option<Self> {
        let place = faults.first_byte.map(|byte| format!(", the first near byte {byte:#x}"));
        let evidence = format!("{check}: {} wrong{}", faults.count, place.unwrap_or_default());
        (faults.count > 0).then(|| Self::new(Code::WRONG_DATA, subject.clone(), evidence))
    }
}
