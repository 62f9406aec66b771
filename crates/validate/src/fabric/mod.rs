//! The map of the fabric: which switch port each rail is on, and the links between the switches.

mod cabling;
mod graph;
pub mod ibnetdiscover;
mod links;
pub mod slurm;
mod survey;

use std::time::Duration;

use fabprov_fleet::config::Inventory;
use fabprov_model::bench::fabric::Switch;
use fabprov_model::error::Result;
pub use graph::{Graph, Link};

pub use survey::{Look, Survey};

pub use crate::results::map::{Cable, Map, Moved, Source, SwitchEnd, Unplaced};
use crate::results::{Ledger, Sheet};

/// The inventory's `[fabric]`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// A saved listing, for the ports that cannot ask.
    pub saved: Vec<Switch>,
    pub lldp_wait: Duration,
    /// Host ports for each uplink, where the uplinks cannot be seen.
    pub oversubscription: f64,
}

impl Default for Settings {
    fn default() -> Self {
        // A switch announces itself every 30 s unless it is told otherwise.
        Self { saved: Vec::new(), lldp_wait: Duration::from_secs(35), oversubscription: 1.0 }
    }
}

impl Settings {
    pub fn read(inventory: &Inventory) -> Result<Self> {
        let (own, usual) = (&inventory.fabric, Self::default());
        let saved = own.file.as_ref().map(|file| ibnetdiscover::read(&inventory.folder.join(file)));
        Ok(Self {
            saved: saved.transpose()?.unwrap_or_default(),
            lldp_wait: own.lldp_wait.map_or(usual.lldp_wait, |wait| wait.0),
            oversubscription: own.oversubscription.unwrap_or(usual.oversubscription),
        })
    }
}

/// Enters what the hosts could see. `before` is the same fabric ahead of a test's traffic.
pub(crate) fn judge(map: &Map, before: Option<&Map>, sheet: &mut Sheet) {
    cabling::judge(map, Source::Asked, sheet);
    if !map.is_saved {
        links::judge(map, before, sheet);
    }
}

/// For `fabprov fabric`, where no suite has looked at the hosts' own links.
pub fn judge_alone(survey: &Survey) -> Ledger {
    let (map, mut ledger) = (survey.map(), Ledger::default());
    let sheet = ledger.sheet("fabric");
    survey.enter_failures(sheet);
    judge(&map, None, sheet);
    if !map.is_saved {
        links::judge_host_rates(&map, sheet);
    }
    sheet.fabric = Some(map);
    ledger
}

/// Judges the fabric as it was when the listing was saved.
pub fn judge_listing(switches: Vec<Switch>) -> Ledger {
    let (map, mut ledger) = (ibnetdiscover::map(switches), Ledger::default());
    let sheet = ledger.sheet("fabric");
    cabling::judge(&map, Source::File, sheet);
    links::judge(&map, None, sheet);
    links::judge_host_rates(&map, sheet);
    sheet.fabric = Some(map);
    ledger
}
