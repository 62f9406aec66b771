//! Tests against namespace hosts, which start in about a second.

#[path = "../lab/mod.rs"]
mod lab;

mod accounts;
mod approvals;
mod awkward;
mod bisect;
mod boot;
mod checkouts;
mod cost;
mod debts;
mod deepep_playbook;
mod deepep_real;
mod deepep_suite;
mod dialers;
mod downloads;
mod drain;
mod driver_real;
mod exec;
mod files;
mod gpu_node;
mod graph;
mod health;
mod hooks;
mod interruptions;
mod lab_itself;
mod lldp;
mod loops;
mod monitoring;
mod mounts;
mod nccl_tests;
mod once;
mod packages;
mod peers;
mod prolog;
mod repositories;
mod secrets;
mod selection;
mod site;
mod slurm;
mod sources;
mod ssh;
mod stored_runs;
