//! `--limit`

use std::collections::BTreeMap;

use fabprov_model::error::{Error, Result};
use wildmatch::WildMatch;

use super::{Host, expand_hosts, split_host_list, suggest};

/// Each item is a host, a group, a range or a pattern with `*`. One that begins with `!` is left
/// out, wherever it stands.
pub fn select<'a>(hosts: &'a [Host], limits: &[String]) -> Result<Vec<&'a Host>> {
    let mut named: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, host) in hosts.iter().enumerate() {
        for name in host.groups.iter().chain([&host.name]) {
            named.entry(name).or_default().push(index);
        }
    }
    let matching = |name: &str| {
        let mut found = named.get(name).cloned().unwrap_or_default();
        if found.is_empty() {
            let pattern = WildMatch::new(if name == "all" { "*" } else { name });
            found.extend((0..hosts.len()).filter(|&index| pattern.matches(&hosts[index].name)));
        }
        if found.is_empty() {
            return Err(Error::new(format!("--limit: no host or group matches `{name}`"))
                .hint(suggest(name, named.keys().copied())));
        }
        Ok(found)
    };
    let items = limits.iter().flat_map(|limit| split_host_list(limit));
    let (excluded, included): (Vec<_>, Vec<_>) = items.partition(|item| item.starts_with('!'));
    let mut chosen = vec![included.is_empty(); hosts.len()];
    for item in included.iter().chain(&excluded) {
        let pattern = item.strip_prefix('!').unwrap_or(item).trim();
        let names =
            if pattern.contains('[') { expand_hosts(pattern)? } else { vec![pattern.to_owned()] };
        for name in names {
            matching(&name)?.into_iter().for_each(|index| chosen[index] = !item.starts_with('!'));
        }
    }
    if !excluded.is_empty() && !chosen.contains(&true) {
        return Err(Error::new("--limit leaves out every host").hint("check what follows `!`"));
    }
    Ok(hosts.iter().zip(chosen).filter_map(|(host, chosen)| chosen.then_some(host)).collect())
}
