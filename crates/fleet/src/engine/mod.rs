//! Takes hosts through the task graph. All policy is here: order, locks, debts, retries, rollout.
//!
//! Each host advances by itself. Hosts wait for each other only at the rollout's gate and at
//! cross-host tasks.

mod applier;
mod approval;
mod cross_host;
mod debts;
mod fleet;
mod gate;
mod host_run;
mod journal;
mod link;
mod local;
mod look_ahead;
mod maintenance;
mod meetings;
mod once;
mod outages;
mod planner;
mod scheduler;
mod tasks;
mod unseen;

pub use applier::Permissions;
pub use approval::Approval;
pub use debts::DebtOrders;
pub use fleet::Fleet;
pub use local::local;
pub use outages::Prover;
