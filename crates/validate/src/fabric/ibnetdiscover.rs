//! Reads the listing that `ibnetdiscover` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use fabprov_fleet::config::read_limited;
use fabprov_model::bench::fabric::{Peer, Rate, Switch, SwitchPort, guid_text, switch_name};
use fabprov_model::error::{Error, Result};
use regex::Regex;

use super::{Cable, Map, Source};

const MOST_BYTES: u64 = 64 << 20;

static SWITCH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^Switch\s+(\d+)\s+"S-([[:xdigit:]]+)"[^#]*(?:#\s*"(.*)")?"#)
        .expect("the pattern is fixed")
});
static PORT: LazyLock<Regex> = LazyLock::new(|| {
    let far_end =
        r#""([SHR])-([[:xdigit:]]+)"\[(\d+)\](?:\[ext \d+\])?\s*(?:\(([[:xdigit:]]+)\))?"#;
    let comment = r#"[^#]*(?:#\s*"(.*)".*?(?:\s(\d+)x(\w+).*)?$)?"#;
    Regex::new(&format!(r"^\[(\d+)\](?:\[ext \d+\])?\s*{far_end}{comment}"))
        .expect("the pattern is fixed")
});

pub fn read(path: &Path) -> Result<Vec<Switch>> {
    parse(&String::from_utf8_lossy(&read_limited(path, MOST_BYTES)?)).map_err(|error| {
        error
            .context(path.display())
            .hint("save the whole output of plain `ibnetdiscover`, with no options, as UTF-8")
    })
}

fn guid(digits: &str) -> Option<String> {
    u64::from_str_radix(digits, 16).ok().map(guid_text)
}

pub fn parse(text: &str) -> Result<Vec<Switch>> {
    let (mut switches, mut is_in_switch) = (Vec::<Switch>::new(), false);
    for (index, line) in text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
        let unreadable =
            || Error::new(format!("line {} is not as `ibnetdiscover` prints it", index + 1));
        if line.starts_with("Switch") {
            switches.push(switch(line).ok_or_else(unreadable)?);
            is_in_switch = true;
        } else if line.starts_with("Ca") || line.starts_with("Rt") {
            is_in_switch = false;
        } else if let Some(switch) =
            switches.last_mut().filter(|_| is_in_switch && line.starts_with('['))
        {
            let port = port(line).ok_or_else(unreadable)?;
            let slot = switch.ports.iter_mut().find(|it| it.number == port.number);
            *slot.ok_or_else(unreadable)? = port;
        }
    }
    let listed: BTreeSet<_> = switches.iter().map(|switch| switch.id.clone()).collect();
    // A listing that was cut short names switches that it does not describe.
    for port in switches.iter_mut().flat_map(|switch| &mut switch.ports) {
        if matches!(&port.peer, Peer::Switch { id, .. } if !listed.contains(id)) {
            port.peer = Peer::Silent;
        }
    }
    if switches.is_empty() { Err(Error::new("it lists no switch")) } else { Ok(switches) }
}

fn switch(line: &str) -> Option<Switch> {
    let found = SWITCH.captures(line)?;
    let (count, id) = (found[1].parse().ok()?, guid(&found[2])?);
    let ports =
        (1..=count).map(|number| SwitchPort { number, peer: Peer::Down, rate: None, errors: None });
    Some(Switch {
        name: found.get(3).map_or(id.clone(), |it| switch_name(it.as_str())),
        id,
        ports: ports.collect(),
    })
}

fn port(line: &str) -> Option<SwitchPort> {
    let found = PORT.captures(line)?;
    let text = |group| found.get(group).map(|it| it.as_str());
    let peer = match &found[2] {
        "S" => Peer::Switch { id: guid(&found[3])?, port: found[4].parse().ok()? },
        _ => Peer::Adapter {
            guid: guid(text(5).unwrap_or(&found[3]))?,
            name: text(6).unwrap_or_default().into(),
        },
    };
    let rate = text(7).zip(text(8)).and_then(|(lanes, speed)| Rate::of(lanes.parse().ok()?, speed));
    Some(SwitchPort { number: found[1].parse().ok()?, peer, rate, errors: None })
}

/// The hosts are those of the adapters that call themselves `HOST DEVICE`, and a device's name is its rail.
pub(super) fn map(switches: Vec<Switch>) -> Map {
    let (mut cables, mut rails) = (Vec::new(), BTreeMap::new());
    for switch in &switches {
        for port in &switch.ports {
            let Peer::Adapter { name, .. } = &port.peer else { continue };
            let [host, device] = Vec::from_iter(name.split_whitespace())[..] else { continue };
            // A host that named its adapters before it knew its own name.
            if host == "localhost" {
                continue;
            }
            rails.insert((device.len(), device.to_owned()), 0);
            cables.push(Cable {
                host: host.into(),
                port: device.into(),
                rail: 0,
                switch_id: switch.id.clone(),
                switch: switch.name.clone(),
                switch_port: Some(port.number.to_string()),
                source: Source::File,
            });
        }
    }
    rails.values_mut().enumerate().for_each(|(number, rail)| *rail = number);
    cables.iter_mut().for_each(|cable| cable.rail = rails[&(cable.port.len(), cable.port.clone())]);
    cables.sort_by_cached_key(|cable| (cable.host.len(), cable.host.clone(), cable.rail));
    Map { cables, switches, is_saved: true, ..Map::default() }
}
