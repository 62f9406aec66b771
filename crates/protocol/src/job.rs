//! A program that a suite runs on a host. It never outlives its deadline or the connection.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: u64,
    pub argv: Vec<String>,
    /// On top of the login's environment.
    pub env: BTreeMap<String, String>,
    pub cwd: Option<PathBuf>,
    pub input: String,
    /// Send standard error with the lines of standard output, instead of at the end.
    pub merge_stderr: bool,
    pub deadline: Duration,
}

impl Job {
    pub fn new<S: ToString>(argv: impl IntoIterator<Item = S>, deadline: Duration) -> Self {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        Self {
            id: STARTED.fetch_add(1, Ordering::Relaxed),
            argv: argv.into_iter().map(|word| word.to_string()).collect(),
            env: BTreeMap::new(),
            cwd: None,
            input: String::new(),
            merge_stderr: false,
            deadline,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobEnd {
    pub ending: Ending,
    /// Its last part, unless it was merged.
    pub stderr: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Stopped,
    /// With the reason.
    NotStarted(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with {code}"),
            Self::Signalled(signal) => write!(f, "was ended by signal {signal}"),
            Self::TimedOut => write!(f, "was stopped at its deadline"),
            Self::Stopped => write!(f, "was stopped"),
            Self::NotStarted(why) => write!(f, "could not be started: {why}"),
        }
    }
}
