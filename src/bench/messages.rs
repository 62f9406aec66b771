//! What the controller, the agent and a worker say to each other.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::{State, gpu, libraries::Library, nccl, rdma};
use crate::error::Error;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "it travels in a box")]
pub enum Request {
    /// The first command of a worker carries its `launch`.
    Run { worker: u64, launch: Option<Launch>, command: AnyCommand, deadline: Duration },
    /// Answered once the worker is gone.
    Stop { worker: u64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Ran(Box<Outcome<AnyAnswer>>),
    Stopped,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub libraries: Vec<Library>,
    /// An interpreter whose wheels may hold those libraries.
    pub python: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    /// Set only where neither the host's environment nor /etc/nccl.conf has a value.
    pub default_env: BTreeMap<String, String>,
}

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

/// Ties a command to the type of its answer.
pub trait Command: Into<AnyCommand> {
    type Answer;
    fn answer(any: AnyAnswer) -> Option<Self::Answer>;
}

/// Each command has a method `run(self, &mut State) -> Outcome<Answer>`.
macro_rules! commands {
    ($($module:ident::$command:ident -> $answer:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum AnyCommand { $($command($module::$command),)* }

        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum AnyAnswer { $($command($answer),)* }

        #[cfg(target_os = "linux")]
        impl AnyCommand {
            pub fn run(self, state: &mut State) -> Outcome<AnyAnswer> {
                match self { $(Self::$command(it) => it.run(state).map(AnyAnswer::$command),)* }
            }
        }

        $(impl From<$module::$command> for AnyCommand {
            fn from(command: $module::$command) -> Self { Self::$command(command) }
        }

        impl Command for $module::$command {
            type Answer = $answer;
            fn answer(any: AnyAnswer) -> Option<$answer> {
                if let AnyAnswer::$command(answer) = any { Some(answer) } else { None }
            }
        })*
    };
}

commands! {
    gpu::OpenGpu -> gpu::Rates,
    gpu::Hbm -> gpu::Timings,
    gpu::PatternTest -> gpu::Timings,
    gpu::HostCopies -> gpu::Timings,
    gpu::Gemm -> gpu::Timings,
    gpu::Burn -> gpu::Timings,
    gpu::ReadTelemetry -> gpu::Telemetry,
    gpu::ReadStatus -> gpu::DriverStatus,
    gpu::PeerCopies -> Vec<gpu::PeerCopy>,
    rdma::OpenPort -> rdma::Endpoint,
    rdma::Connect -> (),
    rdma::Write -> rdma::Written,
    rdma::Verify -> super::pattern::Faults,
    rdma::Ping -> rdma::Latency,
    rdma::Echo -> (),
    rdma::ReadCounters -> rdma::Changes,
    rdma::ReadMtus -> Vec<Outcome<u32>>,
    nccl::OpenRank -> nccl::Opened,
    nccl::NewGroup -> nccl::GroupId,
    nccl::Join -> (),
    nccl::Collective -> nccl::Timed,
    nccl::ReadNetwork -> nccl::Network,
}
