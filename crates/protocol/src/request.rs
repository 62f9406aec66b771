//! What can be asked of an agent. `with_requests!` gives the type of each answer.

use std::time::Duration;

use fabprov_host::facts::{Scope, health};
use fabprov_host::resources::{Step, Upload};
use fabprov_model::bench::{AnyCommand, Launch};
use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::journal::Journal;

/// Asks for the agent's build. Every build has to understand this and its answer, so neither changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ping;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadFacts;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadSnapshot(pub Scope);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadPackages {
    /// Otherwise only the list's hash is sent.
    pub in_full: bool,
}

/// Who is using the host, other than the programs in `ignore`: one line for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadUsers {
    pub ignore: Vec<String>,
}

/// The public key of the host's sshd, as `type base64`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadHostKey;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadHealth {
    pub query: health::Query,
    pub deadline: Duration,
}

/// Takes the host's lock until the agent exits, and reads the journals.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold(pub Holder);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    /// Who to tell another controller about.
    pub controller: String,
    /// Random, and the same when a run reconnects.
    pub run: u64,
    /// The run's name for this host.
    pub host: String,
}

/// The controller has every answer, so none has to be kept for its return.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release;

/// To root's agent: the controller is gone, and only running steps keep the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Abandon;

/// For the next attempt to become root.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SudoPassword(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadJournals;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteJournal(pub Journal);

/// Observes and diffs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assess(pub Step);

/// Like [`Assess`], but only once the earlier `AssessAfter` of each task in `after` has found nothing
/// to change; otherwise the answer is `None`. A whole graph can so be asked in one round trip.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AssessAfter {
    /// What later requests call this one. The items of a loop share it, so each can wait for the last.
    pub name: String,
    pub step: Step,
    pub after: Vec<String>,
}

/// Observes, diffs, applies, and observes again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Converge {
    pub step: Step,
    pub may_disrupt: bool,
    pub ticket: Ticket,
}

/// Names one attempt at a change. If that was finished behind a dropped link, its answer is repeated.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub number: u64,
    pub was_sent_before: bool,
}

impl Default for Ticket {
    fn default() -> Self {
        Self { number: fastrand::u64(..), was_sent_before: false }
    }
}

/// A piece of a file that a task's step has asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub task: String,
    pub upload: Upload,
    pub offset: usize,
    pub base64: String,
}

/// This host's share of a cross-host step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MakeOffer(pub Step);

/// The last word on a step, once the host is back or all its peers have converged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confirm(pub Step);

/// One command to a benchmark worker. The first command of a worker carries its `launch`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunBench {
    pub worker: u64,
    pub launch: Option<Launch>,
    pub command: AnyCommand,
    pub deadline: Duration,
}

/// Answered once the worker is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopWorker(pub u64);

/// Its lines come as progress.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunJob(pub Job);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopJob(pub u64);
