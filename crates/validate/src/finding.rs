//! A finding: what is wrong, where, how we know, why, and what to do.

use std::fmt::{self, Display};

use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::{Failure, FailureKind};
use serde::{Deserialize, Serialize};

use super::{Code, Severity};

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
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    Fleet,
    Host {
        host: String,
    },
    /// Numbered in PCI bus order, as by nvidia-smi.
    Gpu {
        host: String,
        gpu: usize,
    },
    Port {
        host: String,
        port: String,
    },
    /// The same port of every host.
    Rail {
        rail: usize,
        port: String,
    },
    /// In a measurement, data went from `from` to `to`.
    Pair {
        from: Box<Subject>,
        to: Box<Subject>,
    },
    Paths {
        paths: Vec<Subject>,
    },
    /// Whatever a saved log was of.
    Log,
}

impl Subject {
    pub fn host(host: &str) -> Self {
        Self::Host { host: host.to_owned() }
    }

    pub fn gpu(host: &str, gpu: usize) -> Self {
        Self::Gpu { host: host.to_owned(), gpu }
    }

    pub fn port(host: &str, port: &str) -> Self {
        Self::Port { host: host.to_owned(), port: port.to_owned() }
    }

    pub fn host_name(&self) -> Option<&str> {
        match self {
            Self::Host { host } | Self::Gpu { host, .. } | Self::Port { host, .. } => Some(host),
            _ => None,
        }
    }

    pub fn pair(from: Self, to: Self) -> Self {
        Self::Pair { from: Box::new(from), to: Box::new(to) }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet => write!(f, "all hosts"),
            Self::Log => write!(f, "the log"),
            Self::Host { host } => write!(f, "{host}"),
            Self::Gpu { host, gpu } => write!(f, "{host} GPU {gpu}"),
            Self::Port { host, port } => write!(f, "{host} {port}"),
            Self::Rail { rail, port } => write!(f, "rail {rail} ({port})"),
            Self::Pair { from, to } => write!(f, "{from} to {to}"),
            Self::Paths { paths } => match paths.as_slice() {
                [path] => path.fmt(f),
                _ => write!(f, "{} paths", paths.len()),
            },
        }
    }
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
        }
    }

    pub fn cause(self, cause: impl Display) -> Self {
        Self { cause: cause.to_string(), ..self }
    }

    pub fn fix(self, fix: impl Display) -> Self {
        Self { fix: fix.to_string(), ..self }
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
