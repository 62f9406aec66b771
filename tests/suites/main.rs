//! The suites' pairing and judging, on made-up readings. No hardware is needed.

mod docs;
mod fabric;
mod gpu_judging;
mod hardware;
mod health;
mod localisation;
mod logs;
mod settings;
mod simulated;
