//! Messages between the controller and the agent: JSON in length-prefixed frames.
//!
//! Both ends are always the same build, so nothing here is versioned except the [`Journal`].

mod client;
mod frames;
mod job;
mod journal;

use std::time::Duration;

pub use client::Client;
use fabprov_host::facts::{Facts, Scope, Snapshot, health};
use fabprov_host::resources::{Converged, Diff, Offer, Step, Upload};
use fabprov_model::bench;
use fabprov_model::error::{Error, Result};
pub use frames::{Outbox, incoming};
pub use job::{Ending, Job, JobEnd};
pub use journal::{Debt, Journal, Journals, Origin};
use serde::{Deserialize, Serialize};

/// How often a controller with nothing to ask shows that it is still there.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: u64,
    pub as_root: bool,
    pub request: Request,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Ping,
    Facts,
    Snapshot(Scope),
    /// Who is using the host, other than these programs.
    Busy {
        ignore: Vec<String>,
    },
    /// Takes the host's lock until the agent exits, and reads the journals.
    Hold(Holder),
    /// The controller has every answer, so none has to be kept for its return.
    Release,
    /// To root's agent: the controller is gone, and only running steps keep the host.
    Abandon,
    /// For the next attempt to become root.
    SudoPassword(String),
    ReadJournals,
    WriteJournal(Journal),
    /// Observes and diffs, but only once the earlier `Assess` of each task in `after` has found
    /// nothing to change. A whole graph can so be asked in one round trip.
    Assess {
        step: Box<Step>,
        after: Vec<String>,
    },
    /// Observes, diffs, applies, and observes again.
    Converge {
        step: Box<Step>,
        may_disrupt: bool,
        ticket: Ticket,
    },
    Upload(Chunk),
    /// This host's share of a cross-host step.
    Offer(Box<Step>),
    /// The last word on a step, once the host is back or all its peers have converged.
    Confirm(Box<Step>),
    Health(Box<health::Query>),
    Bench(Box<bench::Request>),
    /// Its lines come as progress.
    RunJob(Box<Job>),
    StopJob(u64),
}

impl Request {
    pub fn step(&self) -> Option<&Step> {
        match self {
            Self::Assess { step, .. }
            | Self::Converge { step, .. }
            | Self::Offer(step)
            | Self::Confirm(step) => Some(step),
            _ => None,
        }
    }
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    /// Who to tell another controller about.
    pub controller: String,
    /// Random, and the same when a run reconnects.
    pub run: u64,
    /// The run's name for this host.
    pub host: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Facts(Box<Facts>),
    Snapshot(Snapshot),
    /// One line for each user of the host; empty when it is idle.
    Busy(Vec<String>),
    Journals(Journals),
    /// `None` when a task in `after` has work to do.
    Assessed(Option<Diff>),
    Converged(Converged),
    Offer(Offer),
    Health(Box<health::Readings>),
    Bench(bench::Reply),
    JobEnded(JobEnd),
}

impl Reply {
    pub fn unexpected(&self) -> Error {
        Error::new("the agent answered a different question")
            .hint("reinstall fabprov and fabprov-agent from the same build")
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Progress { id: u64, line: String },
    Done { id: u64, result: Result<Reply> },
}
