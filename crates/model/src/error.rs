//! The one error type: what failed, where, why, and what to try.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Serializable, so that a failure on a host reaches the operator whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Details {
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The last lines that the failed program printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(default, skip_serializing_if = "ErrorKind::is_other")]
    pub kind: ErrorKind,
    /// With [`ErrorKind::NeedsUpload`], the hashes of the files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uploads: Vec<String>,
}

/// The failures that code acts on. The message is for people, and no code reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The connection to an agent ended. A new one may work.
    Lost,
    /// No answer came in time, so the work may still be going on.
    Stalled,
    /// The host rebooted, or its agent died, under a step. How far that got is not known.
    CutShort,
    /// The host answers, but is locked by another run, or its journal can't be used.
    Refused,
    /// The host's key is not the one that is known. Trying again can't help, and must not.
    HostKey,
    /// The agent and the controller are not one build.
    OtherBuild,
    /// sudo is missing, or refuses.
    NoRoot,
    /// Its scheduler would start nothing there now. That is no fault of the node.
    Unavailable,
    /// Ctrl-C came first.
    Interrupted,
    /// The agent asks for the sudo password.
    NeedsPassword,
    /// The agent asks for the content of a step's files.
    NeedsUpload,
    #[default]
    #[serde(other)]
    Other,
}

impl ErrorKind {
    fn is_other(&self) -> bool {
        *self == Self::Other
    }
}

/// A place in an inventory, playbook or template. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
    /// The text of that line.
    pub text: String,
}

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self(Box::new(Details { message: message.to_string(), ..Details::default() }))
    }

    pub fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn needing_uploads(mut self, hashes: Vec<String>) -> Self {
        self.0.uploads = hashes;
        self.of_kind(ErrorKind::NeedsUpload)
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        self.0.kind == kind
    }

    /// Says what to try. The innermost hint is kept, as it is the most specific.
    pub fn hint(mut self, hint: impl Display) -> Self {
        self.0.hint.get_or_insert_with(|| hint.to_string());
        self
    }

    /// Puts what the program's output shows before any other hint.
    pub fn diagnose(&mut self, cause: &str, fix: &str) {
        let earlier = self.0.hint.take().map(|hint| format!("\n{hint}")).unwrap_or_default();
        self.0.hint = Some(format!("{cause}\n{fix}{earlier}"));
    }

    /// Says where. The innermost location is kept.
    pub fn at(mut self, location: Location) -> Self {
        self.0.location.get_or_insert(location);
        self
    }

    pub fn with_output(mut self, output: impl Into<String>) -> Self {
        self.0.output = Some(output.into()).filter(|text| !text.trim().is_empty());
        self
    }

    /// Puts what was being done in front of the cause.
    pub fn context(mut self, doing: impl Display) -> Self {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }

    pub fn details(&self) -> &Details {
        &self.0
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Turns a foreign error into ours, with what was being done. For our own, use [`Error::context`],
/// which keeps the hint.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
    fn with_context(self, doing: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{doing}: {cause}")))
    }

    fn with_context(self, doing: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{}: {cause}", doing())))
    }
}
