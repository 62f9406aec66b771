//! Tests against namespace hosts, which start in about a second.

#[path = "../lab/mod.rs"]
mod lab;

mod lab_itself;
