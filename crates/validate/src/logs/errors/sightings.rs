//! The error lines of a log: the first of each kind from each host and adapter.

use std::collections::{BTreeMap, BTreeSet};

use super::origin::{self, Speaker, Time};
use super::table::{self, MESSAGES, Message};
use crate::logs::text::quote;
use crate::results::{Code, Severity};

const PLACES_KEPT: usize = 256;
const HOSTS_KEPT: usize = 20_000;
/// How much of a line may come before the words that were recognised.
const LONGEST_LEAD: usize = 100;

#[derive(Clone)]
pub struct Sighting {
    pub message: &'static Message,
    /// Logs of several nodes are often joined one after another, so a time outranks a position.
    pub order: (Option<Time>, usize),
    pub speaker: Option<Speaker>,
    pub adapter: Option<String>,
    pub peer: Option<String>,
    pub text: String,
    pub is_fatal: bool,
}

#[derive(Default)]
pub struct Sightings {
    /// By the place in the table.
    seen: BTreeMap<usize, Vec<Sighting>>,
    /// A line with no time of its own has that of the last error that had one.
    now: (Option<Time>, usize),
    hosts_by_address: BTreeMap<String, String>,
    /// The hosts on which NCCL prints its debug text, and whether that shows a rank's start.
    debugging: BTreeSet<String>,
    shows_a_start: bool,
}

impl Sightings {
    pub fn line(&mut self, line: &str) {
        let is_warning = line.contains("NCCL WARN ");
        let is_debug_text = !is_warning && line.contains("NCCL INFO ");
        if is_warning || is_debug_text {
            self.note_host(line);
        }
        let mut places = table::matches(line);
        // NCCL tells there of what it has worked around.
        places.retain(|&place| !is_debug_text || MESSAGES[place].fatal);
        let Some(&first) = places.first() else { return };
        self.now = (origin::time(line).or(self.now.0), self.now.1 + 1);
        // Lines get glued together, so a warning must not hide a failure.
        let is_failure = |place: &&usize| MESSAGES[**place].code.severity() == Severity::Failure;
        let failure = places.iter().find(is_failure).filter(|&&place| place != first);
        for &place in [&first].into_iter().chain(failure) {
            self.add(place, &places, line);
        }
    }

    fn note_host(&mut self, line: &str) {
        let Some(host) = origin::host(line).filter(|_| self.debugging.len() < HOSTS_KEPT) else {
            return;
        };
        if let Some(address) = origin::own_address(line) {
            self.shows_a_start = true;
            if self.hosts_by_address.len() < HOSTS_KEPT {
                self.hosts_by_address.insert(address, host.clone());
            }
        }
        self.debugging.insert(host);
    }

    fn add(&mut self, place: usize, all_places: &[usize], line: &str) {
        let (message, kept) = (&MESSAGES[place], self.seen.entry(place).or_default());
        let own_start = message.start_in(line).unwrap_or(0);
        let starts = all_places.iter().filter_map(|&place| MESSAGES[place].start_in(line));
        let start = starts.filter(|start| start + LONGEST_LEAD >= own_start).min();
        let new = Sighting {
            message,
            order: self.now,
            speaker: Speaker::of(line),
            adapter: origin::adapter(line),
            peer: origin::peer(line),
            text: quote(start.and_then(|start| line.get(start..)).unwrap_or(line)),
            is_fatal: all_places.iter().any(|&place| MESSAGES[place].fatal),
        };
        let same = |old: &Sighting| (&old.speaker, &old.adapter) == (&new.speaker, &new.adapter);
        let last = (kept.len() == PLACES_KEPT).then_some(PLACES_KEPT - 1);
        match kept.iter().position(same).or(last).map(|index| &mut kept[index]) {
            Some(old) => {
                let is_fatal = old.is_fatal || new.is_fatal;
                if new.order < old.order {
                    *old = new;
                }
                old.is_fatal = is_fatal;
            }
            None => kept.push(new),
        }
    }

    pub fn in_order(&self) -> Vec<&Sighting> {
        let mut all: Vec<_> = self.seen.values().flatten().collect();
        all.sort_by_key(|sighting| sighting.order);
        all
    }

    /// The most telling first.
    pub fn by_table(&self) -> impl Iterator<Item = &Sighting> {
        self.seen.values().flatten()
    }

    pub fn has(&self, code: Code) -> bool {
        self.by_table().any(|sighting| sighting.message.code == code)
    }

    pub fn show_a_job(&self) -> bool {
        self.by_table().any(|sighting| !sighting.message.is_general)
    }

    pub fn host_at<'a>(&'a self, address: &'a str) -> &'a str {
        self.hosts_by_address.get(address).map_or(address, String::as_str)
    }

    /// NCCL_DEBUG was set for other hosts' ranks from their start, and not for this one's.
    pub fn lacks_the_environment(&self, host: &str) -> bool {
        self.shows_a_start && !self.debugging.contains(host)
    }
}
