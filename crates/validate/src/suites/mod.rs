//! The suites. None imports another.

pub mod deepep;
pub mod gpu;
pub mod health;
pub mod nccl;
pub mod nccl_tests;
pub mod rdma;
