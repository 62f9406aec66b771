//! How suites start work on hosts.

pub mod mpirun;
pub mod probe;
pub mod worker;
