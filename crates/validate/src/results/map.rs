//! The fabric's cabling, as it is stored with a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use fabprov_model::bench::fabric::{Errors, Peer, Switch, SwitchPort, Unseen};
use serde::{Deserialize, Serialize};

use super::finding::Finding;
use super::subject::Subject;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Map {
    /// Every rail was seen on a switch, and every link of every switch was followed.
    pub is_whole: bool,
    pub cables: Vec<Cable>,
    pub unplaced: Vec<Unplaced>,
    /// Those whose own ports are known.
    pub switches: Vec<Switch>,
    /// `switches` is from a saved listing.
    pub is_saved: bool,
}

/// From a host's port to its switch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cable {
    pub host: String,
    pub port: String,
    pub rail: usize,
    pub switch_id: String,
    pub switch: String,
    pub switch_port: Option<String>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The switch itself said so.
    Asked,
    File,
    /// A group or a label says which hosts share their switches.
    Group,
    EarlierRun,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unplaced {
    pub host: String,
    pub port: String,
    pub why: Unseen,
}

/// The other end of a port's cable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SwitchEnd {
    pub switch: String,
    pub port: Option<String>,
    /// Since they were last cleared. `None` if they were not read.
    pub errors: Option<Errors>,
    pub source: Source,
}

/// A cable that two runs saw in different places.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Moved {
    pub end: String,
    pub before: String,
    pub after: String,
}

pub fn error_list(errors: &Errors) -> String {
    Vec::from_iter(errors.iter().map(|(name, count)| format!("{name} {count}"))).join(", ")
}

impl Display for SwitchEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.source {
            Source::Asked => "cabled to",
            Source::File => "listed on",
            Source::Group => "taken to be on",
            Source::EarlierRun => "last seen on",
        };
        write!(f, "{verb} {}", self.switch)?;
        self.port.iter().try_for_each(|port| write!(f, " port {port}"))?;
        match &self.errors {
            Some(errors) if errors.is_empty() => write!(f, ", which counts no errors"),
            Some(errors) => write!(f, ", which counts {}", error_list(errors)),
            None => Ok(()),
        }
    }
}

impl Cable {
    pub fn subject(&self) -> Subject {
        Subject::port(&self.host, &self.port)
    }

    /// `leaf1 port 7`
    pub fn place(&self) -> String {
        let port = self.switch_port.as_ref().map(|port| format!(" port {port}"));
        format!("{}{}", self.switch, port.unwrap_or_default())
    }
}

impl Map {
    /// Each cable, with its switch's port where that is known.
    pub fn ends(&self) -> impl Iterator<Item = (&Cable, Option<&SwitchPort>)> {
        let switches: BTreeMap<_, _> = self.switches.iter().map(|it| (&it.id, it)).collect();
        self.cables.iter().map(move |cable| {
            let number = cable.switch_port.as_ref().and_then(|port| port.parse().ok());
            let end = switches.get(&cable.switch_id).zip(number);
            (cable, end.and_then(|(switch, number)| switch.port(number)))
        })
    }

    /// Gives each finding about a port the other end of its cable, unless it has one.
    pub fn annotate(&self, findings: &mut [Finding], is_earlier: bool) {
        let ends: BTreeMap<_, _> = self.ends().map(|end| (end.0.subject(), end)).collect();
        for finding in findings.iter_mut().filter(|finding| finding.switch.is_none()) {
            let end = ends.get(&finding.subject);
            let end = end.filter(|(cable, _)| !is_earlier || cable.source == Source::Asked);
            finding.switch = end.map(|(cable, port)| {
                Box::new(SwitchEnd {
                    switch: cable.switch.clone(),
                    port: cable.switch_port.clone(),
                    errors: port.and_then(|port| port.errors.clone()).filter(|_| !is_earlier),
                    source: if is_earlier { Source::EarlierRun } else { cable.source },
                })
            });
        }
    }

    /// Adds what a later validation of other hosts saw.
    pub(super) fn absorb(&mut self, later: Self) {
        let renewed: BTreeSet<_> = later.switches.iter().map(|switch| &switch.id).collect();
        self.switches.retain(|switch| !renewed.contains(&switch.id));
        self.is_whole &= later.is_whole;
        self.is_saved |= later.is_saved;
        self.cables.extend(later.cables);
        self.unplaced.extend(later.unplaced);
        self.switches.extend(later.switches);
    }

    /// Only the ends that both maps saw for themselves are compared.
    pub fn moves_to(&self, later: &Self) -> Vec<Moved> {
        let (before, after) = (self.far_ends(), later.far_ends());
        let moved = before.into_iter().filter_map(|(key, (end, old_id, before))| {
            let (_, new_id, after) = after.get(&key)?;
            (old_id != *new_id).then(|| Moved { end, before, after: after.clone() })
        });
        moved.collect()
    }

    /// For each end: its name, and the id and the name of what it leads to.
    fn far_ends(&self) -> BTreeMap<(&str, String), (String, String, String)> {
        let mut ends = BTreeMap::new();
        for cable in self.cables.iter().filter(|cable| cable.source == Source::Asked) {
            let id = format!("{} {:?}", cable.switch_id, cable.switch_port);
            ends.insert(
                (&*cable.host, cable.port.clone()),
                (cable.subject().to_string(), id, cable.place()),
            );
        }
        let names: BTreeMap<_, _> = self.switches.iter().map(|it| (&it.id, &it.name)).collect();
        for switch in self.switches.iter().filter(|_| !self.is_saved) {
            for SwitchPort { number, peer, .. } in &switch.ports {
                let (id, name) = match peer {
                    Peer::Switch { id, port } => (
                        format!("{id} {port}"),
                        format!("{} port {port}", names.get(id).unwrap_or(&id)),
                    ),
                    Peer::Down => (String::new(), "nothing".into()),
                    Peer::Silent | Peer::Adapter { .. } => continue,
                };
                let end = format!("{} port {number}", switch.name);
                ends.insert((&*switch.id, number.to_string()), (end, id, name));
            }
        }
        ends
    }
}
