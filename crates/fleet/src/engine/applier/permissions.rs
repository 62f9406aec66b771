//! What the operator allows an `apply` to do.

use std::collections::BTreeSet;

use crate::engine::approval::Approval;

#[derive(Clone, Debug, Default)]
pub struct Permissions {
    /// Disrupt hosts that are busy.
    pub force: bool,
    pub no_reboot: bool,
    /// Reboot the machine that the controller runs on.
    pub reboot_controller: bool,
    /// The hosts that may stay as broken as an earlier run left them, without stopping the rollout.
    pub accepted_broken: BTreeSet<String>,
    /// With one, it makes no other change.
    pub approval: Option<Approval>,
}
