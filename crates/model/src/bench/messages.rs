//! What the controller, the agent and a worker say to each other.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Outcome, fabric, gpu, nccl, rdma};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub libraries: Vec<Library>,
    /// An interpreter whose wheels may hold those libraries.
    pub python: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    /// Set only where neither the host's environment nor /etc/nccl.conf has a value.
    pub default_env: BTreeMap<String, String>,
}

/// What a worker loads at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Library {
    Cuda,
    Cublas,
    CublasLt,
    Nccl,
    Verbs,
}

/// Ties a command to the type of its answer.
pub trait Command: Into<AnyCommand> {
    type Answer;
    fn answer(any: AnyAnswer) -> Option<Self::Answer>;
}

macro_rules! commands {
    ($($module:ident::$command:ident -> $answer:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum AnyCommand { $($command($module::$command),)* }

        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum AnyAnswer { $($command($answer),)* }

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

/// Gives every command, with the type of its answer, to another macro.
#[macro_export]
macro_rules! with_commands {
    ($then:ident) => {
        $then! {
            gpu::OpenGpu -> gpu::Rates,
            gpu::Hbm -> gpu::Timings,
            gpu::PatternTest -> gpu::Timings,
            gpu::HostCopies -> gpu::Timings,
            gpu::Gemm -> gpu::Timings,
            gpu::Burn -> gpu::Burnt,
            gpu::ReadTelemetry -> gpu::Telemetry,
            gpu::ReadStatus -> gpu::DriverStatus,
            gpu::PeerCopies -> Vec<gpu::PeerCopy>,
            rdma::OpenPort -> rdma::Endpoint,
            rdma::Connect -> (),
            rdma::Write -> rdma::Written,
            rdma::Verify -> $crate::bench::pattern::Faults,
            rdma::Watch -> $crate::bench::pattern::Faults,
            rdma::Ping -> rdma::Latency,
            rdma::Echo -> (),
            rdma::ReadCounters -> rdma::Changes,
            rdma::ReadMtus -> Vec<Outcome<u32>>,
            fabric::FindSwitches -> Vec<fabric::Sighting>,
            fabric::Sweep -> fabric::Swept,
            nccl::OpenRank -> nccl::Opened,
            nccl::NewGroup -> nccl::GroupId,
            nccl::Join -> (),
            nccl::Collective -> nccl::Timed,
            nccl::ReadNetwork -> nccl::Network,
        }
    };
}

with_commands!(commands);
