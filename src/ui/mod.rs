//! What the operator sees. Results go to stdout; progress and errors go to stderr.

pub mod findings;
pub mod progress;
pub mod text;
