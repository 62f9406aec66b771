//! What the operator sees. Results go to stdout; progress and errors go to stderr.

pub mod brief;
mod by_host;
pub mod comparison;
mod coverage;
pub mod fabric;
pub mod findings;
pub mod junit;
pub mod progress;
pub mod prometheus;
pub mod report;
pub mod service;
mod subjects;
pub mod tasks;
pub mod text;
pub mod wrap;
