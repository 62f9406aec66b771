//! How long each request may take, and whether it may be sent again.

use std::time::Duration;

use fabprov_host::facts::health::Query;
use fabprov_host::resources::Step;

use crate::messages::Request;

/// How often a controller with nothing to ask shows that it is still there, and an agent that a call
/// is still queued.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// For requests that only read or write a few files.
const SHORT_LIMIT: Duration = Duration::from_secs(120);

/// What becomes of a request whose connection is lost before its answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resend {
    /// It does no harm twice.
    Always,
    /// In the same boot. Its ticket keeps the agent from doing the work again.
    WithTicket,
    /// What it started or spoke to has ended with the connection.
    Never,
}

impl Request {
    pub fn step(&self) -> Option<&Step> {
        match self {
            Self::Assess(request) => Some(&request.0),
            Self::AssessAfter(request) => Some(&request.step),
            Self::Converge(request) => Some(&request.step),
            Self::MakeOffer(request) => Some(&request.0),
            Self::Confirm(request) => Some(&request.0),
            _ => None,
        }
    }

    /// Counted from when its turn comes on the host.
    pub fn time_limit(&self) -> Duration {
        match self {
            Self::ReadHealth(request) => request.deadline,
            Self::RunBench(request) => request.deadline,
            Self::RunJob(request) => request.0.deadline,
            Self::StopWorker(_) => Duration::ZERO,
            other => other.step().map_or(SHORT_LIMIT, |step| step.timeout),
        }
    }

    pub fn resend(&self) -> Resend {
        match self {
            Self::Converge(_) => Resend::WithTicket,
            Self::ReadHealth(request)
                if matches!(request.query, Query::Listen(_) | Query::Knock(_)) =>
            {
                Resend::Never
            }
            Self::Hello(_)
            | Self::Ping(_)
            | Self::ReadFacts(_)
            | Self::ReadSnapshot(_)
            | Self::ReadPackages(_)
            | Self::ReadUsers(_)
            | Self::ReadHostKey(_)
            | Self::ReadHealth(_)
            | Self::Hold(_)
            | Self::ReadJournals(_)
            | Self::WriteJournal(_)
            | Self::Assess(_)
            | Self::MakeOffer(_)
            | Self::Confirm(_) => Resend::Always,
            Self::Release(_)
            | Self::Abandon(_)
            | Self::SudoPassword(_)
            | Self::AssessAfter(_)
            | Self::Chunk(_)
            | Self::RunBench(_)
            | Self::StopWorker(_)
            | Self::RunJob(_)
            | Self::StopJob(_) => Resend::Never,
        }
    }
}
