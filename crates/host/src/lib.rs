//! A Linux host: how it is read and changed, its facts, and the task kinds.

// Elsewhere only the controller is built, and much that serves the agent goes unused.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

pub mod facts;
pub mod resources;
pub mod system;

pub const SOURCE_HASH: &str = env!("SOURCE_HASH");
