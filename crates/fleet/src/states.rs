//! The states of many hosts. Most hosts have the same packages, so each list is kept once.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fabprov_host::facts::{Listing, PackageList, Scope, Section, Snapshot, Values};
use fabprov_model::error::Result;
use fabprov_protocol::request::{ReadPackages, ReadSnapshot};
use futures_util::future::try_join;
use serde::{Deserialize, Serialize};

use crate::transport::{CallOptions, Handle};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct States {
    lists: Vec<Values>,
    /// The place of each that was added in this run.
    #[serde(skip)]
    places: BTreeMap<Listing, usize>,
    /// The same for the package lists, by their hash. `None` until a host has been asked for one.
    #[serde(skip)]
    packages: Option<BTreeMap<String, usize>>,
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
    fn place_of(&mut self, listing: Listing) -> usize {
        *self.places.entry(listing).or_insert_with_key(|listing| {
            self.lists.push(listing.values());
            self.lists.len() - 1
        })
    }

    pub fn add(&mut self, snapshot: Snapshot) -> StateId {
        let sections = snapshot.0.into_iter();
        StateId(sections.map(|(section, listing)| (section, self.place_of(listing))).collect())
    }

    /// `None` for a hash that no host has sent the list of.
    fn place_of_packages(&mut self, PackageList { sha256, listing }: PackageList) -> Option<usize> {
        let Some(listing) = listing else { return self.packages.as_ref()?.get(&sha256).copied() };
        let place = self.place_of(listing);
        self.packages.get_or_insert_default().insert(sha256, place);
        Some(place)
    }

    /// Adds a host's state as it is now.
    pub async fn read(states: &RefCell<Self>, host: &Handle, scope: &Scope) -> Result<StateId> {
        // Root's agent reads dpkg's database for the `apt` tasks anyway.
        let options = CallOptions { as_root: host.is_held_as_root(), progress: None };
        let ask = async |in_full| {
            let list = host.call_with(ReadPackages { in_full }, &options).await?;
            Ok(states.borrow_mut().place_of_packages(list))
        };
        let is_first = states.borrow().packages.is_none();
        states.borrow_mut().packages.get_or_insert_default();
        let (snapshot, mut packages) =
            try_join(host.call(ReadSnapshot(scope.clone())), ask(is_first)).await?;
        if packages.is_none() {
            packages = ask(true).await?;
        }
        let mut state = states.borrow_mut().add(snapshot);
        state.0.extend(packages.map(|place| (Section::Package, place)));
        Ok(state)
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
