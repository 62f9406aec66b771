//! The suites' pairing and judging, on made-up readings. No hardware is needed.

mod baseline;
mod docs;
mod fabric;
mod gpu_judging;
mod hardware;
mod health;
mod kubernetes;
mod localisation;
mod logs;
mod report;
mod scheduler_settings;
mod settings;
mod simulated;
