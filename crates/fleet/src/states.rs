//! The states of many hosts. Most hosts have the same packages, so each list is kept once.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fabprov_host::facts::{Listing, Section, Snapshot, Values};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct States {
    lists: Vec<Values>,
    /// The place of each that was added in this run.
    #[serde(skip)]
    places: BTreeMap<Listing, usize>,
}

impl PartialEq for States {
    fn eq(&self, other: &Self) -> bool {
        self.lists == other.lists
    }
}

/// For each section, its place in [`States`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StateId(BTreeMap<Section, usize>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    pub section: Section,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl States {
    pub fn add(&mut self, snapshot: Snapshot) -> StateId {
        let mut place = |listing: Listing| {
            *self.places.entry(listing).or_insert_with_key(|listing| {
                self.lists.push(listing.values());
                self.lists.len() - 1
            })
        };
        StateId(snapshot.0.into_iter().map(|(section, values)| (section, place(values))).collect())
    }

    pub fn section(&self, state: &StateId, section: Section) -> Option<&Values> {
        self.lists.get(*state.0.get(&section)?)
    }

    /// From `before`, which is kept here, to `after`, which is kept in `other`.
    pub fn differences(&self, before: &StateId, other: &Self, after: &StateId) -> Vec<Difference> {
        let (empty, mut differences) = (Values::new(), Vec::new());
        for &section in before.0.keys().chain(after.0.keys()).collect::<BTreeSet<_>>() {
            let (old, new) = (
                self.section(before, section).unwrap_or(&empty),
                other.section(after, section).unwrap_or(&empty),
            );
            if std::ptr::eq(old, new) {
                continue;
            }
            let names =
                old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
            differences.extend(names.collect::<BTreeSet<_>>().into_iter().map(|name| Difference {
                section,
                name: name.clone(),
                before: old.get(name).cloned(),
                after: new.get(name).cloned(),
            }));
        }
        differences
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |value: &Option<String>| match value.as_deref() {
            None => "none".to_owned(),
            Some("") => "\"\"".to_owned(),
            Some(value) => value.to_owned(),
        };
        write!(f, "{} {} → {}", self.name, shown(&self.before), shown(&self.after))
    }
}
