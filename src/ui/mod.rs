//! What the operator sees. Results go to stdout; progress and errors go to stderr.

pub mod comparison;
mod coverage;
pub mod findings;
pub mod progress;
pub mod report;
pub mod tasks;
pub mod text;
pub mod wrap;
