//! Finds the ports that are on another leaf than the same port of the hosts beside them.
//!
//! It assumes no design. Hosts that share most of their leaves are neighbours, and should agree on
//! which rail goes to which.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::bench::fabric::Unseen;

use super::{Cable, Map, Source};
use crate::results::{Code, Finding, Severity, Sheet, Subject};

const CABLING: &str = "cabling";

/// A host's leaf on each rail.
type Wiring<'a> = BTreeMap<usize, &'a str>;

pub struct Misplaced<'a> {
    pub cable: &'a Cable,
    /// The id of the leaf where it belongs.
    pub home: &'a str,
    /// How many of its neighbours have that rail there, and how many it has.
    votes: (usize, usize),
}

pub fn misplaced<'a>(cables: &[&'a Cable]) -> Vec<Misplaced<'a>> {
    let mut hosts = BTreeMap::<&str, Vec<&Cable>>::new();
    cables.iter().for_each(|cable| hosts.entry(&cable.host).or_default().push(cable));
    let mut alike = BTreeMap::<Wiring, Vec<Vec<&Cable>>>::new();
    for cables in hosts.into_values() {
        alike
            .entry(cables.iter().map(|it| (it.rail, &*it.switch_id)).collect())
            .or_default()
            .push(cables);
    }
    let mut found = Vec::new();
    for (wiring, hosts) in &alike {
        let leaves: BTreeSet<_> = wiring.values().collect();
        let is_near = |other: &Wiring| {
            2 * leaves.iter().filter(|leaf| other.values().any(|it| it == **leaf)).count()
                > leaves.len()
        };
        let near: Vec<_> = alike.iter().filter(|(other, _)| is_near(other)).collect();
        for cable in hosts.iter().flatten() {
            let mut votes = BTreeMap::<&str, usize>::new();
            for (other, hosts) in &near {
                if let Some(leaf) = other.get(&cable.rail) {
                    *votes.entry(leaf).or_default() += hosts.len() - usize::from(*other == wiring);
                }
            }
            let all: usize = votes.values().sum();
            let winner = votes.into_iter().max_by_key(|(_, count)| *count);
            if let Some((home, count)) = winner.filter(|(home, count)| {
                *home != cable.switch_id && 3 * count >= 2 * all && *count > 0
            }) {
                found.push(Misplaced { cable, home, votes: (count, all) });
            }
        }
    }
    found
}

/// Only the cables from `trusted` are judged.
pub fn judge(map: &Map, trusted: Source, sheet: &mut Sheet) {
    let cables: Vec<_> = map.cables.iter().filter(|cable| cable.source == trusted).collect();
    let misplaced = misplaced(&cables);
    for cable in &cables {
        sheet.check(CABLING, &cable.subject()).judged([]);
    }
    for wrong in &misplaced {
        sheet.check(CABLING, &wrong.cable.subject()).judged([describe(wrong, &misplaced, &cables)]);
    }
    for unplaced in &map.unplaced {
        let subject = Subject::port(&unplaced.host, &unplaced.port);
        let check = sheet.check(CABLING, &subject);
        match &unplaced.why {
            Unseen::Hidden(why) => {
                check.not_applicable(format!("its switch is not visible: {why}"))
            }
            Unseen::Silent if cables.is_empty() => {
                check.not_applicable("no switch answers; the fabric may have a management key")
            }
            Unseen::Silent => {
                let evidence = "the link is up, but the switch at its end does not answer";
                check.blocked([Finding::new(Code::SWITCH_SILENT, subject.clone(), evidence)]);
            }
        }
    }
}

fn describe(wrong: &Misplaced, all: &[Misplaced], cables: &[&Cable]) -> Finding {
    let Misplaced { cable, home, votes: (agreeing, neighbours) } = wrong;
    let name = cables.iter().find(|it| it.switch_id == *home).map_or(*home, |it| &it.switch);
    let evidence = match neighbours {
        1 => format!(
            "the one host beside it has this rail on {name}, and nothing tells which is right"
        ),
        _ => format!("{agreeing} of the {neighbours} hosts beside it have this rail on {name}"),
    };
    let finding = Finding::new(Code::CABLE_MISPLACED, cable.subject(), evidence);
    let opposite =
        all.iter().filter(|other| other.home == cable.switch_id && other.cable.switch_id == *home);
    match opposite
        .min_by_key(|other| (other.cable.host != cable.host, other.cable.rail != cable.rail))
    {
        Some(other) => {
            let mut both =
                [cable, &other.cable].map(|it| format!("{} (now on {})", it.subject(), it.place()));
            both.sort();
            let severity = if *agreeing > 1 { Severity::Failure } else { Severity::Warning };
            Finding::new(Code::CABLES_SWAPPED, finding.subject, finding.evidence)
                .fix(format!("swap the cables of {} and {}", both[0], both[1]))
                .severity(severity)
        }
        None => finding.fix(format!(
            "move the cable to a free port of {name}, unless it is meant to be there"
        )),
    }
}
