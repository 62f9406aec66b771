//! Tests against namespace hosts, which start in about a second.

#[path = "../lab/mod.rs"]
mod lab;

mod boot;
mod deepep_playbook;
mod files;
mod graph;
mod lab_itself;
mod packages;
mod peers;
