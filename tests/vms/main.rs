//! Tests that need a real kernel: modules, the initramfs, real reboots and RDMA.

#[path = "../lab/mod.rs"]
mod lab;

mod deepep_playbook;
mod gpu_node;
mod interruptions;
mod mounts;
mod rdma;
mod schedulers;

/// Emulated Soft-RoCE moves tens of Mb/s, and how many depends on what else this machine is doing.
const SOFT_ROCE: &str = "[suites.rdma]\nduration = '1s'\ntolerance = 0.95\nfloors.rdma_write_host = 0.001\n[baseline]\ntolerance = 0.99\n";
