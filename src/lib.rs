//! fabprov takes GPU nodes from a fresh image to a proven fabric.

pub mod agent;
pub mod bench;
pub mod cli;
pub mod config;
pub mod engine;
pub mod error;
pub mod events;
pub mod facts;
pub mod interrupt;
pub mod profiles;
pub mod protocol;
pub mod resources;
pub mod runs;
pub mod secrets;
pub mod system;
pub mod transport;
pub mod ui;
pub mod validate;
