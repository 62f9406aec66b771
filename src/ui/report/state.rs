//! What the hosts are, and how that has changed.

use std::collections::BTreeMap;

use fabprov_host::facts::Section;
use serde::Serialize;

use crate::runs::{Difference, HostReport, Run};
use crate::ui::comparison::label;
use crate::ui::text::{by_hosts, count, host_list};

#[derive(Serialize)]
pub struct Changes {
    title: String,
    groups: Vec<Group>,
}

#[derive(Serialize)]
struct Group {
    hosts: String,
    /// Each is a kind, a name, and the values before and after.
    rows: Vec<(&'static str, String, Option<String>, Option<String>)>,
}

#[derive(Serialize)]
pub struct Item {
    name: String,
    /// Each value with the hosts that have it, the commonest first.
    values: Vec<(String, String)>,
}

pub fn changes(run: &Run, earlier: Option<&Run>) -> Vec<Changes> {
    let mut all = Vec::new();
    if run.hosts.iter().any(|host| host.before.is_some() && host.after.is_some()) {
        let made = groups(run, |host| run.state_changes(host));
        all.extend(
            (!made.is_empty()).then(|| Changes { title: "Made by this run".into(), groups: made }),
        );
    }
    if let Some(earlier) = earlier {
        let since = |host: &HostReport| earlier.differences_to(&host.name, run, &host.name);
        let compared = run.hosts.iter().filter_map(since).count();
        let (id, started, hosts) = (earlier.id, &earlier.started, count(compared, "host"));
        all.extend((compared > 0).then(|| Changes {
            title: format!("Since run {id}, of {started} ({hosts} compared)"),
            groups: groups(run, |host| since(host).unwrap_or_default()),
        }));
    }
    all
}

fn groups(run: &Run, differences: impl Fn(&HostReport) -> Vec<Difference>) -> Vec<Group> {
    let all = run.hosts.iter().flat_map(|host| {
        differences(host).into_iter().map(|difference| (host.name.as_str(), difference))
    });
    let group = |(hosts, mut differences): (Vec<&str>, Vec<Difference>)| {
        // A first install brings hundreds of these.
        differences.sort_by_key(|it| matches!(it.section, Section::Package | Section::Module));
        let row = |it: Difference| (label(it.section), it.name, it.before, it.after);
        Group { hosts: host_list(&hosts), rows: differences.into_iter().map(row).collect() }
    };
    by_hosts(all).into_iter().map(group).collect()
}

/// What a provider's support asks for first.
pub fn inventory(run: &Run) -> Vec<Item> {
    let mut holders = BTreeMap::<(Section, &str), BTreeMap<String, Vec<&str>>>::new();
    for host in &run.hosts {
        let Some(state) = &host.after else { continue };
        let mut add = |section, name, value| {
            holders.entry((section, name)).or_default().entry(value).or_default().push(&host.name);
        };
        let values = |section| run.states.section(state, section).into_iter().flatten();
        for section in [Section::System, Section::Driver, Section::Checkout] {
            values(section).for_each(|(name, value)| add(section, name.as_str(), value.clone()));
        }
        for (section, name) in [(Section::Gpu, "GPUs"), (Section::Port, "RDMA ports")] {
            let mut counts = BTreeMap::<&str, usize>::new();
            values(section).for_each(|(_, kind)| *counts.entry(kind).or_default() += 1);
            let kinds =
                Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} × {kind}")));
            add(section, name, if kinds.is_empty() { "none".into() } else { kinds.join(", ") });
        }
    }
    let item = |((section, name), values): ((Section, &str), BTreeMap<String, Vec<&str>>)| {
        let mut values = Vec::from_iter(values);
        values.sort_by_key(|(_, hosts)| std::cmp::Reverse(hosts.len()));
        let is_split = values.len() > 1;
        let who = |place: usize, hosts: &[&str]| match hosts.len() {
            all if all == run.hosts.len() => "all hosts".into(),
            most if place == 0 && is_split && most > 8 => count(most, "host"),
            _ => host_list(hosts),
        };
        let values = values.into_iter().enumerate();
        Item {
            name: match section {
                Section::Driver | Section::Checkout => format!("{name} {}", label(section)),
                _ => name.into(),
            },
            values: values.map(|(place, (value, hosts))| (value, who(place, &hosts))).collect(),
        }
    };
    holders.into_iter().map(item).collect()
}
