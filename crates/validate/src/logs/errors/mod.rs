//! Finds a log's first cause, and tells it from the errors that follow from it.

mod origin;
mod sightings;
mod table;

use std::collections::BTreeSet;

use fabprov_fleet::config::host_list;
use origin::Speaker;
pub(super) use origin::host;
use sightings::Sighting;
pub use sightings::Sightings;
use table::Role;

use super::standard::Standard;
use crate::results::{Code, Finding, Severity};

const FOLLOWERS_SHOWN: usize = 3;
const ADAPTERS_SHOWN: usize = 8;

/// A log's errors, each list in the order in which they happened.
#[derive(Default)]
struct Sorted<'a> {
    causes: Vec<&'a Sighting>,
    unknown: Vec<&'a Sighting>,
    followers: Vec<&'a Sighting>,
    notices: Vec<&'a Sighting>,
}

fn is_failure(sighting: &Sighting) -> bool {
    sighting.message.code.severity() == Severity::Failure
}

fn is_same_kind(a: &Sighting, b: &Sighting) -> bool {
    std::ptr::eq(a.message, b.message)
}

impl<'a> Sorted<'a> {
    fn new(sightings: &'a Sightings, ended_well: bool) -> Self {
        let mut sorted = Self::default();
        for sighting in sightings.in_order() {
            let list = match sighting.message.role {
                Role::Cause if !ended_well && sorted.accounts_for(sighting) => {
                    &mut sorted.followers
                }
                Role::Cause => &mut sorted.causes,
                Role::Unknown if sorted.is_of_a_victim(sighting) => &mut sorted.notices,
                Role::Unknown => &mut sorted.unknown,
                Role::Consequence => &mut sorted.followers,
                Role::Notice => &mut sorted.notices,
            };
            list.push(sighting);
        }
        sorted
    }

    /// Whether an earlier failure is enough to explain this error.
    fn accounts_for(&self, later: &Sighting) -> bool {
        if !later.message.may_follow || self.causes.iter().any(|it| is_same_kind(it, later)) {
            return false;
        }
        let died_elsewhere = |death: &&Sighting| {
            let speakers = death.speaker.as_ref().zip(later.speaker.as_ref());
            let differ = |(first, second): (&Speaker, &Speaker)| first.is_other_than(second);
            death.is_fatal && speakers.is_some_and(differ)
        };
        self.causes.iter().any(|cause| is_failure(cause)) || self.unknown.iter().any(died_elsewhere)
    }

    /// A rank that has lost its peer goes on to fail in its own words.
    fn is_of_a_victim(&self, later: &Sighting) -> bool {
        self.followers.iter().any(|it| later.speaker.is_some() && it.speaker == later.speaker)
    }
}

fn place_of(sighting: &Sighting) -> String {
    let speaker = sighting.speaker.as_ref().map(Speaker::to_string);
    Vec::from_iter(speaker.into_iter().chain(sighting.adapter.clone())).join(" ")
}

impl Sightings {
    /// `finished` says that the figures are whole, and `known` is what they have shown already.
    pub fn findings(&self, standard: &Standard, finished: bool, known: &[Finding]) -> Vec<Finding> {
        let died = self.by_table().any(|sighting| sighting.is_fatal);
        let ended_well = finished && !died;
        let sorted = Sorted::new(self, ended_well);
        let finding = |sighting: &Sighting, others: &[&Sighting]| {
            let Sighting { message, .. } = sighting;
            let (cause, fix) = message.advice();
            let evidence = self.quote(sighting) + &elsewhere(sighting, others);
            let finding = standard.finding(message.code, evidence).cause(cause).fix(fix);
            let was_survived = ended_well && finding.severity == Severity::Failure;
            if was_survived { finding.severity(Severity::Warning) } else { finding }
        };
        let firsts = |list: &[&Sighting]| {
            let is_first =
                |index: &usize| !list[..*index].iter().any(|it| is_same_kind(it, list[*index]));
            Vec::from_iter((0..list.len()).filter(is_first).map(|index| finding(list[index], list)))
        };

        let mut findings = firsts(&sorted.causes);
        let cause = sorted.causes.iter().find(|it| !ended_well && is_failure(it));
        if cause.is_none() && known.iter().any(|finding| finding.code == Code::WRONG_DATA) {
            return findings;
        }
        let death = sorted.unknown.iter().find(|it| it.is_fatal);
        let lost_peer = sorted.followers.first().filter(|_| !ended_well);
        let notice = sorted.notices.iter().find(|it| it.is_fatal);
        let Some(first) = cause.or(death).or(lost_peer).or(notice) else {
            findings.extend(firsts(&sorted.unknown));
            findings.extend(firsts(&sorted.followers));
            return findings;
        };
        if cause.is_none() {
            let is_death = first.message.role == Role::Unknown;
            let mut own =
                finding(first, if is_death { &sorted.unknown } else { &sorted.followers });
            self.name_a_missing_environment(first, &mut own);
            findings.insert(0, own);
        }
        if let Some(main) = findings.iter_mut().find(|it| it.severity == Severity::Failure) {
            self.add_context(first, &sorted, main);
        }
        findings
    }

    fn quote(&self, sighting: &Sighting) -> String {
        let peer = sighting.peer.as_deref().map(|address| self.host_at(address));
        let peer = peer.filter(|&host| sighting.peer.as_deref() != Some(host));
        let peer = peer.map(|host| format!(" (the peer is {host})")).unwrap_or_default();
        match place_of(sighting) {
            place if place.is_empty() => format!("{}{peer}", sighting.text),
            place => format!("{place}: {}{peer}", sighting.text),
        }
    }

    /// Quotes the log's first error if that is another line, and what followed.
    fn add_context(&self, first: &Sighting, sorted: &Sorted, main: &mut Finding) {
        if let Some(earlier) = sorted.unknown.first().filter(|it| it.order < first.order) {
            main.evidence += &format!("; the first error was {}", self.quote(earlier));
        }
        let mut followers = sorted.followers.clone();
        followers.retain(|follower| !is_same_kind(follower, first));
        followers.dedup_by(|a, b| is_same_kind(a, b));
        let lines =
            followers.iter().take(FOLLOWERS_SHOWN).map(|it| format!("then {}", self.quote(it)));
        main.output = Some(Vec::from_iter(lines).join("\n")).filter(|text| !text.is_empty());
    }

    fn name_a_missing_environment(&self, death: &Sighting, finding: &mut Finding) {
        let host = death.speaker.as_ref().filter(|_| death.text.starts_with("Test NCCL failure"));
        if let Some(Speaker::Host(host)) = host
            && self.lacks_the_environment(host)
        {
            finding.cause = format!(
                "{host} failed first, and prints no debug text while other nodes do: \
                 the NCCL variables did not reach it"
            );
            finding.fix =
                "pass each variable on, as in `mpirun -x NCCL_DEBUG`, and run it again".into();
        }
    }

    /// Gives each finding the cause and the fix of the most telling warning that explains it.
    pub fn explain(&self, findings: &mut Vec<Finding>) {
        let mut absorbed = Vec::new();
        for finding in findings.iter_mut().filter(|it| it.cause == it.code.advice().0) {
            let id = finding.code.id();
            let explains = |it: &&Sighting| it.message.explains.iter().any(|own| own == id);
            let Some(clue) = self.by_table().find(explains) else { continue };
            let (cause, fix) = clue.message.advice();
            (finding.cause, finding.fix) = (cause.to_owned(), fix.to_owned());
            finding.evidence += &format!("; with it, {}", self.quote(clue));
            absorbed.extend((clue.message.code != Code::CUDA_ERROR_800).then_some(cause));
        }
        findings.retain(|it| {
            it.severity != Severity::Warning || !absorbed.contains(&it.cause.as_str())
        });
    }

    /// The cause and the fix of a program that failed, if its output has a message that is known.
    pub fn advice(&self) -> Option<(&'static str, &'static str)> {
        let Sorted { causes, .. } = Sorted::new(self, false);
        let known = causes.into_iter().filter(|it| is_failure(it) && !it.message.is_general);
        known.filter_map(|sighting| sighting.message.own_advice()).next()
    }
}

/// The other places that printed the same kind of message.
fn elsewhere(first: &Sighting, all: &[&Sighting]) -> String {
    let (mut hosts, mut adapters) = (BTreeSet::new(), Vec::new());
    for other in all.iter().filter(|it| is_same_kind(it, first) && it.order != first.order) {
        match (&other.speaker, &other.adapter) {
            (_, Some(_)) if adapters.len() < ADAPTERS_SHOWN => adapters.push(place_of(other)),
            (Some(speaker), _) => {
                hosts.insert((speaker.to_string().len(), speaker.to_string()));
            }
            _ => {}
        }
    }
    let hosts = Vec::from_iter(hosts.into_iter().map(|(_, host)| host));
    adapters.extend((!hosts.is_empty()).then(|| host_list(&hosts)));
    if adapters.is_empty() { String::new() } else { format!("; also on {}", adapters.join(", ")) }
}
