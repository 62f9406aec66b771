//! fabprov takes GPU nodes from a plain image to a proven fabric.
//!
//! Its interface is the command line. The hidden modules are public only for the tests, and may change.

#[cfg(feature = "controller")]
mod cli;
#[cfg(feature = "controller")]
#[doc(hidden)]
pub mod runs;
#[cfg(feature = "controller")]
#[doc(hidden)]
pub mod ui;

#[cfg(feature = "controller")]
pub use cli::main as controller_main;
#[cfg(all(feature = "agent", target_os = "linux"))]
pub use fabprov_agent::main as agent_main;
