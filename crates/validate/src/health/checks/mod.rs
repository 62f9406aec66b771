//! The checks. Each is a pure function of what was read.

use super::Host;
use crate::Finding;

/// A check is a module with `fn check(&Host, &mut Vec<Finding>)`; one that compares hosts takes
/// `&[Host]`.
macro_rules! checks {
    (each host: $($own:ident)*; the fleet: $($compared:ident)*;) => {
        $(pub mod $own;)*
        $(pub mod $compared;)*

        pub fn all(hosts: &[Host]) -> Vec<Finding> {
            let mut found = Vec::new();
            for host in hosts {
                $($own::check(host, &mut found);)*
            }
            $($compared::check(hosts, &mut found);)*
            found
        }
    };
}

checks! {
    each host:
        unread
        driver
        fabric_manager
        gpudirect
        ibgda
        limits
        cuda
        deepep
        imex
        pcie
        isolation
        affinity
        selection
        addresses
        link_errors
        gpus
        xids;
    the fleet:
        hardware
        partitions
        nvlink
        drift;
}

/// The leading numbers of a version, which compare as versions do.
fn version(text: &str) -> Vec<u64> {
    text.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
}
