//! How a benchmark command fails.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::error::Error;

pub type Outcome<T> = Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    MissingLibrary,
    /// The hardware or its setup can't run this check.
    Unsupported,
    Busy,
    Failed,
    Crashed,
    Hung,
    Unreachable,
}

impl FailureKind {
    pub fn because(self, message: impl Display) -> Failure {
        Failure { kind: self, error: Error::new(message) }
    }
}

impl Failure {
    pub fn failed(message: impl Display) -> Self {
        FailureKind::Failed.because(message)
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { error: self.error.hint(hint), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: FailureKind::Failed, error }
    }
}
