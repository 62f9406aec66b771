//! The checks. Each is a file with its `codes!` and a `CHECK`, and a line here.

use super::check::Check;
use crate::results::Code;

macro_rules! checks {
    ($($module:ident)*) => {
        $(mod $module;)*
        pub const ALL: &[Check] = &[$($module::CHECK,)*];
        pub const CODES: &[&[Code]] = &[$($module::CODES,)*];
    };
}

checks! {
    unread
    gpu_count
    driver
    initramfs
    fabric_manager
    fabric_health
    gpudirect
    ibgda
    limits
    cuda
    deepep
    imex
    isolation
    pcie
    gpu_link
    affinity
    selection
    rail_count
    link
    addresses
    link_errors
    partitions
    bootstrap
    rendezvous
    gpus
    xids
    nvlink
    drift
}
