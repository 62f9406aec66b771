//! What a host that has just booted has yet to start. A login comes well before the fabric.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{imex, machine, pci};
use crate::facts::pci::Bus;
use crate::facts::stack::Stack;
use crate::facts::{gpus, ports};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Startup {
    /// Until it no longer counts as just booted. Zero on a host that has long been up.
    pub time_left: Duration,
    /// Each is installed, and not up yet.
    pub pending: Vec<String>,
}

impl Startup {
    pub fn read(root: &Path, within: Duration) -> Self {
        let time_left = within.saturating_sub(machine::uptime(root).unwrap_or(within));
        // A container sees neither the host's daemons nor all of its ports.
        let is_visible = !time_left.is_zero() && !machine::is_container(root);
        Self { time_left, pending: if is_visible { pending(root) } else { Vec::new() } }
    }
}

fn pending(root: &Path) -> Vec<String> {
    let mut pending = Vec::new();
    let ports = ports::read(root);
    for controller in pci::infiniband_controllers(root) {
        if !ports.iter().any(|port| port.pci.as_ref() == Some(&controller)) {
            pending.push(format!("the driver of adapter {controller}"));
        }
    }
    let bus = Bus::read(root);
    if gpus::on(&bus, root).is_empty() {
        return pending;
    }
    let stack = Stack::read(root);
    if stack.loaded.is_none() && stack.running.is_some_and(|kernel| kernel.nvidia.is_some()) {
        pending.push("the NVIDIA driver".into());
    }
    if stack.fabric_manager.is_some()
        && gpus::count_nvswitches(&bus) > 0
        && !machine::fabric_manager_runs(root)
    {
        pending.push("Fabric Manager".into());
    }
    if let Some(Ok(imex)) = imex::read(root)
        && imex.state.as_deref() != Some("UP")
    {
        pending.push("the IMEX domain".into());
    }
    pending
}
