//! Judges the links by what the switches say of them: their rates, their errors, and those that are gone.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::bench::fabric::{Errors, Peer, Rate, SwitchPort};
use fabprov_model::stat::mode;

use super::Map;
use super::graph::{End, Graph};
use crate::results::map::error_list;
use crate::results::{Code, Finding, Sheet, Subject};
use crate::symptoms::counters::is_link_error;

const UPLINKS: &str = "uplinks";
const SWITCH_COUNTERS: &str = "switch-counters";
/// Of errors of unknown age, this many are worth a warning.
const NOTABLE: u64 = 10;

pub fn judge(map: &Map, before: Option<&Map>, sheet: &mut Sheet) {
    let graph = Graph::of(map);
    let earlier: BTreeMap<_, _> =
        before.iter().flat_map(|map| &map.switches).map(|it| (&it.id, it)).collect();
    let then = |(switch, port): End| earlier.get(&map.switches.get(switch)?.id)?.port(port);
    rates(&graph, sheet);
    missing(&graph, sheet);
    for link in graph.links.iter().filter(|link| graph.is_ours(link)) {
        let subject = graph.link_subject(link.ends);
        for end in link.ends {
            let place = graph.place(end);
            enter_errors(
                &subject,
                &place,
                (then(end), graph.port(end)),
                Code::UPLINK_ERRORS,
                sheet,
            );
        }
    }
    for (cable, port) in map.ends() {
        let Some((switch, port)) = graph.number_of(&cable.switch_id).zip(port) else { continue };
        let readings = (then((switch, port.number)), Some(port));
        enter_errors(&cable.subject(), &cable.place(), readings, Code::RDMA_LINK_ERRORS, sheet);
    }
    for switch in 0..map.switches.len() {
        // An adapter of someone else's host may be booting.
        let is_ours = |port: &&SwitchPort| {
            graph.tiers[switch] > 0 || is_uplink_elsewhere(&graph, (switch, port.number))
        };
        for port in
            graph.ports(switch).iter().filter(|port| port.peer == Peer::Silent).filter(is_ours)
        {
            let subject =
                Subject::SwitchPort { switch: graph.names[switch].into(), port: port.number };
            let evidence = "the link is up, but the switch at its end does not answer";
            sheet.check(UPLINKS, &subject).blocked([Finding::new(
                Code::SWITCH_SILENT,
                subject.clone(),
                evidence,
            )]);
        }
    }
}

/// Whether that port of some leaf leads to a switch, or no other leaf is there to tell.
fn is_uplink_elsewhere(graph: &Graph, (leaf, port): End) -> bool {
    let others = (0..graph.names.len()).filter(|it| *it != leaf && graph.tiers[*it] == 0);
    let peers = others.filter_map(|other| graph.port((other, port))).map(|port| &port.peer);
    let kinds = peers
        .filter(|peer| !matches!(peer, Peer::Down))
        .map(|peer| !matches!(peer, Peer::Adapter { .. }));
    graph.own_leaves.contains(&leaf) && mode(kinds).unwrap_or(true)
}

fn usual_rate(rates: impl Iterator<Item = Option<Rate>>) -> Option<Rate> {
    mode(rates.flatten().map(|rate| (rate.gbps().to_bits(), rate))).map(|(_, rate)| rate)
}

fn shortfall(rate: Option<Rate>, usual: Option<Rate>) -> Option<String> {
    let (rate, usual) = rate.zip(usual).filter(|(rate, usual)| rate.gbps() < usual.gbps())?;
    Some(format!("it runs at {rate}; the links beside it run at {usual}"))
}

fn rates(graph: &Graph, sheet: &mut Sheet) {
    let (islands, mut alike) = (graph.islands(usize::MAX), BTreeMap::<_, Vec<_>>::new());
    for link in &graph.links {
        let tier = link.ends.iter().map(|(switch, _)| graph.tiers[*switch]).min();
        alike.entry((islands[link.ends[0].0], tier)).or_default().push(link);
    }
    for links in alike.into_values() {
        let usual = usual_rate(links.iter().map(|link| link.rate));
        for link in links.into_iter().filter(|link| graph.is_ours(link)) {
            let subject = graph.link_subject(link.ends);
            let check = sheet.check(UPLINKS, &subject);
            match shortfall(link.rate, usual) {
                None if link.rate.is_none() => {
                    check.not_applicable("the link's rate is not one that fabprov knows")
                }
                slow => check
                    .judged(slow.map(|it| Finding::new(Code::UPLINK_RATE, subject.clone(), it))),
            }
        }
    }
}

pub fn judge_host_rates(map: &Map, sheet: &mut Sheet) {
    let mut rails = BTreeMap::<_, Vec<_>>::new();
    for (cable, port) in map.ends() {
        rails
            .entry(cable.rail)
            .or_default()
            .extend(port.and_then(|port| port.rate).map(|rate| (cable, rate)));
    }
    for cables in rails.into_values() {
        let usual = usual_rate(cables.iter().map(|(_, rate)| Some(*rate)));
        for (cable, rate) in cables {
            let slow = shortfall(Some(rate), usual)
                .map(|it| Finding::new(Code::RDMA_LINK_RATE, cable.subject(), it));
            sheet.check("link", &cable.subject()).judged(slow);
        }
    }
}

fn enter_errors(
    subject: &Subject,
    place: &str,
    (before, now): (Option<&SwitchPort>, Option<&SwitchPort>),
    if_rising: Code,
    sheet: &mut Sheet,
) {
    let check = sheet.check(SWITCH_COUNTERS, subject);
    let Some(now) = now.and_then(|port| port.errors.as_ref()) else {
        return check.not_applicable("the switch gave no counters");
    };
    let before = before.and_then(|port| port.errors.as_ref()).unwrap_or(now);
    let is_of_the_wire = |name: &str| is_link_error(name) || name == "port_rcv_errors";
    let rises = now
        .iter()
        .map(|(name, count)| (name.clone(), count.saturating_sub(*before.get(name).unwrap_or(&0))));
    // One bad symbol or packet in a test may be within the allowed rate.
    let risen: Errors = rises
        .filter(|(name, rise)| is_of_the_wire(name) && *rise > u64::from(name != "link_downed"))
        .collect();
    // A link goes down whenever a host reboots.
    let is_notable = |(name, count): (&String, &u64)| {
        is_of_the_wire(name) && name != "link_downed" && *count >= NOTABLE
    };
    check.judged(if !risen.is_empty() {
        let evidence = format!("during the test, {place} counted {}", error_list(&risen));
        Some(Finding::new(if_rising, subject.clone(), evidence))
    } else {
        let evidence =
            format!("since its counters were cleared, {place} has counted {}", error_list(now));
        now.iter()
            .any(is_notable)
            .then(|| Finding::new(Code::LINK_OLD_ERRORS, subject.clone(), evidence))
    });
}

/// A switch is held to the switches of its tier that share a neighbour above with it.
fn missing(graph: &Graph, sheet: &mut Sheet) {
    let count = graph.names.len();
    let above = |switch: usize| {
        let mut counts = BTreeMap::<usize, usize>::new();
        let higher =
            graph.neighbours[switch].iter().filter(|it| graph.tiers[**it] > graph.tiers[switch]);
        higher.for_each(|spine| *counts.entry(*spine).or_default() += 1);
        counts
    };
    let uplinks: Vec<_> = (0..count).map(above).collect();
    let hosts = |switch| {
        graph.ports(switch).iter().filter(|it| matches!(it.peer, Peer::Adapter { .. })).count()
    };
    for own in (0..count).filter(|it| graph.own_leaves.contains(it) || graph.tiers[*it] > 0) {
        let below = uplinks[own].keys().flat_map(|spine| &graph.neighbours[*spine]);
        let peers: BTreeSet<_> =
            below.copied().filter(|it| graph.tiers[*it] == graph.tiers[own]).collect();
        let spines: BTreeSet<_> =
            peers.iter().flat_map(|peer| uplinks[*peer].keys()).copied().collect();
        let to = |switch: usize, spine: usize| uplinks[switch].get(&spine).copied().unwrap_or(0);
        let usual: Vec<_> = spines
            .iter()
            .map(|&spine| (spine, mode(peers.iter().map(|it| to(*it, spine))).unwrap_or(0)))
            .collect();
        let (has, should) =
            (uplinks[own].values().sum::<usize>(), usual.iter().map(|(_, it)| it).sum::<usize>());
        let usual_hosts = mode(peers.iter().map(|peer| hosts(*peer))).unwrap_or(0);
        // A leaf with half the hosts may have been given half the uplinks.
        let is_smaller = 2 * hosts(own) <= usual_hosts
            && has * usual_hosts >= should * hosts(own)
            && 2 * has <= should;
        // A silent switch may be where the links lead, and has a finding of its own.
        let is_blind = graph.ports(own).iter().any(|port| port.peer == Peer::Silent);
        if has >= should || is_smaller || is_blind {
            continue;
        }
        for (spine, usual) in usual.into_iter().filter(|(spine, usual)| to(own, *spine) < *usual) {
            let ends =
                [dark_ports(graph, own, spine, &peers), dark_ports(graph, spine, own, &spines)];
            let subject = match ends.each_ref().map(Vec::as_slice) {
                [&[lower], &[upper]] => graph.link_subject([(own, lower), (spine, upper)]),
                _ => Subject::pair(graph.switch_subject(own), graph.switch_subject(spine)),
            };
            let down = [own, spine].into_iter().zip(ends).flat_map(|(switch, ports)| {
                ports.into_iter().map(move |port| graph.place((switch, port)))
            });
            let mut evidence = format!(
                "{} has {} of the {usual} links to {} that its peers have",
                graph.names[own],
                to(own, spine),
                graph.names[spine]
            );
            if let down @ [_, ..] = &Vec::from_iter(down)[..] {
                evidence += &format!("; down: {}", down.join(", "));
            }
            sheet.check(UPLINKS, &subject).judged([Finding::new(
                Code::UPLINK_MISSING,
                subject.clone(),
                evidence,
            )]);
        }
    }
}

/// The ports of `switch` that are down, and that on the switches `alike` lead to `target`.
fn dark_ports(graph: &Graph, switch: usize, target: usize, alike: &BTreeSet<usize>) -> Vec<u8> {
    let down =
        graph.ports(switch).iter().filter(|port| port.peer == Peer::Down).map(|port| port.number);
    let leads_there = |port: &u8| {
        mode(
            alike
                .iter()
                .filter_map(|other| graph.far_end((*other, *port)))
                .map(|(far, _)| far == target),
        ) == Some(true)
    };
    let (fitting, others): (Vec<_>, Vec<_>) = down.partition(leads_there);
    // A switch's only dark port needs no pattern to point at it.
    if fitting.is_empty() && others.len() == 1 { others } else { fitting }
}
