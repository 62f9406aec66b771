//! fabprov takes GPU nodes from a fresh image to a proven fabric.

pub mod error;
