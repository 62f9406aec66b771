//! The host of the inventory that `--local` stands for.

use fabprov_host::system::hostname;
use fabprov_model::error::{Error, Result};

use super::hosts::Host;

/// For an inventory that lists no hosts.
pub(super) fn unlisted() -> Host {
    Host::bare(&hostname(), "127.0.0.1")
}

fn is_this_machine(host: &Host) -> bool {
    let is_own = |name: &String| name == "localhost" || is_same_name(name, &hostname());
    is_own(&host.name) || is_own(&host.address)
}

pub(super) fn add_unless_listed(hosts: &mut Vec<Host>) {
    if !hosts.iter().any(is_this_machine) {
        hosts.push(unlisted());
    }
}

/// Whether one is the other, with or without its domain.
fn is_same_name(one: &str, other: &str) -> bool {
    let shortens = |long: &str, short: &str| {
        long.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(short))
    };
    one.eq_ignore_ascii_case(other) || shortens(one, other) || shortens(other, one)
}

/// The only host that `--limit` has left, or else the one with this machine's name.
pub(super) fn choose(mut hosts: Vec<&Host>, is_limited: bool) -> Result<Vec<&Host>> {
    let own = hostname();
    if !is_limited || hosts.len() != 1 {
        hosts.retain(|host| is_this_machine(host));
    }
    if hosts.len() == 1 {
        return Ok(hosts);
    }
    let how_many = if hosts.is_empty() { "none" } else { "more than one" };
    Err(Error::new(format!(
        "--local: {how_many} of the inventory's hosts is named as this machine, {own}"
    ))
    .hint("say which it stands for, as in --limit node1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_may_be_left_out_but_not_differ() {
        assert!(is_same_name("gpu1", "GPU1.a.example") && is_same_name("gpu1.a.example", "gpu1"));
        assert!(
            !is_same_name("gpu1.a.example", "gpu1.b.example") && !is_same_name("gpu1", "gpu10")
        );
    }
}
