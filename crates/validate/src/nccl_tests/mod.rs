//! The `nccl-tests` suite: an installed `all_reduce_perf`, started by mpirun, Slurm or Kubernetes.
//!
//! A launcher only finds nodes and runs the test on some of them. Choosing among the nodes, judging,
//! and finding the slow one are the same for all three.

mod campaign;
mod kubernetes;
mod mpirun;
mod nodes;
mod output;
mod pairs;
mod render;
mod scheduler;
mod settings;
mod shell;
mod slurm;
mod test;
mod watch;

pub(super) use mpirun::run;
pub use scheduler::Scheduler;
pub use settings::Settings;
