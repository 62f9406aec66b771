//! What is kept of one run of an nccl-tests program.

use std::collections::{BTreeMap, BTreeSet};

use super::row::Row;
use crate::logs::text::quote;
use crate::results::size;

/// Only the largest sizes are judged.
const SIZES_KEPT: usize = 64;
const HOSTS_KEPT: usize = 20_000;
const NOTES_KEPT: usize = 4;

#[derive(Clone, Default)]
pub struct Run {
    /// `all_reduce`, which only newer builds print.
    pub collective: Option<String>,
    pub placement: Placement,
    /// By size, the slowest of the rows that a floor is for.
    pub rows: BTreeMap<usize, Row>,
    pub row_count: usize,
    pub peak: f64,
    pub average: Option<f64>,
    pub unchecked: bool,
    pub too_slow_for_itself: bool,
    /// What is missing from it, and what it found wrong.
    pub gaps: Notes,
    pub wrong: Notes,
}

#[derive(Clone, Default)]
pub struct Notes(pub Vec<String>);

impl Notes {
    pub fn add(&mut self, note: String) {
        if self.0.len() < NOTES_KEPT && !self.0.contains(&note) {
            self.0.push(note);
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Placement {
    /// From the rank lines, which an excerpt may thin out, or else from NCCL's debug text.
    pub ranks: Option<usize>,
    listed: usize,
    hosts: BTreeSet<String>,
    most_devices: usize,
    pub models: BTreeSet<String>,
    /// NCCL_TESTS_SPLIT divided the ranks among several communicators.
    pub split: bool,
}

impl Placement {
    pub fn add(&mut self, rank: usize, group: usize, host: &str, device: usize, model: &str) {
        self.ranks = self.ranks.max(Some(rank.saturating_add(1)));
        self.listed += 1;
        self.split |= group > 0;
        self.most_devices = self.most_devices.max(device.saturating_add(1));
        if self.hosts.len() < HOSTS_KEPT {
            self.hosts.insert(quote(host));
        }
        if !model.is_empty() && self.models.len() < NOTES_KEPT {
            self.models.insert(quote(model));
        }
    }

    pub fn nodes(&self) -> Option<usize> {
        let (ranks, hosts) = (self.ranks.filter(|_| self.listed > 0)?, self.hosts.len());
        // Hosts can share a name, and rank lines can be left out, but a GPU takes one rank. Where
        // each rank sees only its own GPU, they are all device 0.
        let by_devices = if self.most_devices > 1 { ranks.div_ceil(self.most_devices) } else { 1 };
        Some(hosts.max(by_devices))
    }

    /// Frees the names of the hosts, unless they are few enough to show.
    pub fn into_shape(self) -> Shape {
        let nodes = self.nodes();
        let hosts = if self.hosts.len() <= NOTES_KEPT { self.hosts } else { BTreeSet::new() };
        Shape { ranks: self.ranks, nodes, hosts, models: self.models, split: self.split }
    }
}

/// Where a run that has ended took place.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub ranks: Option<usize>,
    pub nodes: Option<usize>,
    pub hosts: BTreeSet<String>,
    pub models: BTreeSet<String>,
    pub split: bool,
}

impl Run {
    pub fn add(&mut self, row: Row) {
        let bytes = row.head.bytes;
        for (group, place) in row.groups().iter().zip(["out of place", "in place"]) {
            self.note_wrong(bytes, group.wrong, place);
        }
        if !row.is_readable() {
            return self.gaps.add(format!("the row for {} holds no usable results", size(bytes)));
        }
        self.row_count += 1;
        self.peak = self.peak.max(row.out_of_place.busbw).max(row.in_place.busbw);
        // Some collectives are never checked in place.
        self.unchecked |= row.out_of_place.wrong.is_none();
        self.keep(row);
    }

    pub fn note_wrong(&mut self, bytes: usize, wrong: Option<f64>, place: &str) {
        if let Some(wrong) = wrong.filter(|wrong| *wrong != 0.0) {
            self.wrong.add(format!("{wrong} elements wrong at {}, {place}", size(bytes)));
        }
    }

    fn keep(&mut self, row: Row) {
        let rank = |row: &Row| (!row.head.is_floating_sum(), row.slower_busbw());
        if self.rows.get(&row.head.bytes).is_none_or(|kept| rank(&row) < rank(kept)) {
            self.rows.insert(row.head.bytes, row);
        }
        if self.rows.len() > SIZES_KEPT {
            self.rows.pop_first();
        }
    }

    pub fn largest(&self) -> Option<&Row> {
        self.rows.values().next_back()
    }

    pub fn collective(&self) -> Option<&str> {
        let guess = || self.largest()?.head.is_of_all_reduce().then_some("all_reduce");
        self.collective.as_deref().or_else(guess)
    }

    /// Keeps the worst of both.
    pub fn absorb(&mut self, repeat: Self) {
        repeat.rows.into_values().for_each(|row| self.keep(row));
        repeat.gaps.0.into_iter().for_each(|note| self.gaps.add(note));
        repeat.wrong.0.into_iter().for_each(|note| self.wrong.add(note));
        self.row_count += repeat.row_count;
        self.peak = self.peak.max(repeat.peak);
        self.average = [self.average, repeat.average].into_iter().flatten().reduce(f64::min);
        self.unchecked |= repeat.unchecked;
        self.too_slow_for_itself |= repeat.too_slow_for_itself;
    }
}
