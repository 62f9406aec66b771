//! fabprov takes GPU nodes from a fresh image to a proven fabric.
//!
//! Its interface is the command line. The hidden modules are public only for the tests, and may change.

// Elsewhere only the controller is built, and much that serves the agent goes unused.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

#[cfg(target_os = "linux")]
mod agent;
mod cli;
mod engine;
mod events;
mod interrupt;
mod protocol;
mod secrets;
mod transport;

#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod error;
#[doc(hidden)]
pub mod facts;
#[doc(hidden)]
pub mod metric;
#[doc(hidden)]
pub mod profiles;
#[doc(hidden)]
pub mod resources;
#[doc(hidden)]
pub mod runs;
#[doc(hidden)]
pub mod system;
#[doc(hidden)]
pub mod ui;
#[doc(hidden)]
pub mod validate;

#[cfg(target_os = "linux")]
pub use agent::main as agent_main;
pub use cli::main as controller_main;
