//! The suites' pairing and judging, on made-up readings and over a fake agent. No hardware is needed.

mod baseline;
mod docs;
mod fabric;
mod fake;
mod false_passes;
mod fat_tree;
mod fleets;
mod gpu;
mod hardware;
mod health;
mod kubernetes;
mod localisation;
mod logs;
mod machines;
mod report;
mod scheduler_settings;
mod settings;
mod simulated;
mod snapshots;
mod soak;
mod switches;
