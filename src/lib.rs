//! fabprov takes GPU nodes from a fresh image to a proven fabric.

pub mod bench;
pub mod error;
pub mod facts;
pub mod profiles;
pub mod validate;
