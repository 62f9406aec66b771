//! Tests that need a real kernel: modules, the initramfs, real reboots and RDMA.

#[path = "../lab/mod.rs"]
mod lab;

mod lab_itself;
