//! The controller's side of many hosts: their inventory, the way to each, and the engine.

pub mod config;
pub mod engine;
pub mod events;
pub mod interrupt;
pub mod profiles;
pub mod report;
pub mod schedulers;
pub mod secrets;
pub mod states;
pub mod target;
pub mod transport;
