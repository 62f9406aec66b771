//! What a host is.

pub mod gpus;
pub mod ports;
pub mod rails;
pub mod sysfs;
