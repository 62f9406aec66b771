//! A host that was reached, as the suites see it.

use std::path::PathBuf;

use fabprov_host::facts::Facts;

use crate::transport::Handle;

#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub handle: Handle,
    pub facts: Facts,
    /// Where the other hosts reach it.
    pub address: String,
    /// An interpreter whose wheels may hold libnccl and libcublas.
    pub python: Option<PathBuf>,
    /// The inventory's programs that do not make it busy.
    pub daemons: Vec<String>,
    /// The group of hosts with which it shares its leaves, where the inventory or a label says.
    pub unit: Option<String>,
}
