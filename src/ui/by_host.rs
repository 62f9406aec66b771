//! The ledger with one result for each check on each host, for the programs that watch runs.

use std::collections::BTreeMap;

use fabprov_validate::{Coverage, Validation};

/// Stands for the host of a check that is the fabric's.
pub const FABRIC: &str = "(fabric)";

/// By suite, host and check: the row with the worst result.
pub fn worst(validation: &Validation) -> BTreeMap<(&str, &str, &str), &Coverage> {
    let mut worst = BTreeMap::<_, &Coverage>::new();
    for row in &validation.coverage {
        let hosts =
            row.hosts.iter().map(String::as_str).chain(row.hosts.is_empty().then_some(FABRIC));
        for host in hosts {
            let known = worst.entry((row.suite.as_str(), host, row.check.as_str())).or_insert(row);
            if row.result < known.result {
                *known = row;
            }
        }
    }
    worst
}
