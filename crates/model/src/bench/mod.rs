//! The commands of the benchmarks, and what they read. The agent runs them, and the suites judge.

pub mod fabric;
pub mod gpu;
mod messages;
pub mod nccl;
mod outcome;
pub mod pattern;
pub mod rdma;

pub use messages::{AnyAnswer, AnyCommand, Command, Launch, Library};
pub use outcome::{Failure, FailureKind, Outcome};
