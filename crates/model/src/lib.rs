//! What the controller and the agent both speak of. Nothing here does I/O.

pub mod bench;
pub mod error;
pub mod metric;
pub mod ports;
pub mod shape;
pub mod stat;

pub const SOURCE_HASH: &str = env!("SOURCE_HASH");
