//! One description of each machine, for every suite: its GPUs, its rails, and what it has lost.
//!
//! A host's own layout is the start. The inventory overrules it, and hosts that are built alike fill
//! in what a damaged one can no longer tell.

mod describe;

mod nccl_env;
mod node;
mod parts;
mod wiring;

pub use describe::describe;
pub use nccl_env::nccl_env_of_profile;
pub use node::{LeftOut, Machine, Node, Rail, Wanted};
