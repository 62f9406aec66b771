//! Takes hosts through the task graph. All policy is here: order, locks, debts, retries, rollout.
//!
//! Each host advances by itself. Hosts wait for each other only at the rollout's gate and at
//! cross-host tasks.

mod board;
mod change;
mod cross_host;
mod debts;
mod disruption;
mod fleet;
mod link;
mod local;
mod locks;
mod preview;
mod reboot;
mod rollout;
mod scheduler;
mod unseen;

use std::collections::BTreeSet;

pub use debts::DebtOrders;
pub use fleet::Fleet;
pub use local::local;

/// What the operator allows an `apply` to do.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    /// Disrupt hosts that are busy.
    pub force: bool,
    pub no_reboot: bool,
    /// Reboot the machine that the controller runs on.
    pub reboot_controller: bool,
    /// The hosts that may stay as broken as an earlier run left them, without stopping the rollout.
    pub accepted_broken: BTreeSet<String>,
    /// After a prompt, the reboots that it showed, by host and task.
    pub approved_reboots: Option<BTreeSet<(String, String)>>,
}
