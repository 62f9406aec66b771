//! The file of `plan --out` and `apply --plan`. This is a stored format.

use std::path::Path;

use fabprov_fleet::config::{Place, Selection, Tags};
use fabprov_fleet::engine::Approval;
use fabprov_host::system::files::{self, Attributes, IoContext};
use fabprov_model::error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 2;

/// `--var` is not kept, as it may hold a secret.
#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    format: u32,
    limit: Vec<String>,
    tags: Tags,
    local: bool,
    pub hosts: Approval,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl SavedPlan {
    pub fn new(selection: Selection, hosts: Approval) -> Self {
        let Selection { limit, tags, place, .. } = selection;
        let local = place != Place::Hosts;
        Self { format: FORMAT, limit, tags, local, hosts }
    }

    /// `plan --out inventory.toml` must not cost the inventory.
    pub fn check_target(path: &Path) -> Result<()> {
        let old = files::read(path)?.unwrap_or_default();
        if old.is_empty() || serde_json::from_slice::<Self>(&old).is_ok() {
            return Ok(());
        }
        Err(Error::new(format!("{} is not a saved plan, so it is not overwritten", path.display()))
            .hint("give --out another name"))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_vec_pretty(self).context("encoding the plan")?;
        let path = std::path::absolute(path).at("write", path)?;
        files::replace(&path, &json, &Attributes::PRIVATE_FILE)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let json = std::fs::read(path).at("read", path)?;
        let unfit = |why: serde_json::Error| {
            Error::new(format!("{} is not a saved plan: {why}", path.display()))
                .hint("`fabprov plan --out FILE` writes one")
        };
        match serde_json::from_slice(&json).map_err(unfit)? {
            Header { format: ..=FORMAT } => serde_json::from_slice(&json).map_err(unfit),
            Header { format } => Err(Error::new(format!(
                "{} has format {format}; this release reads format {FORMAT}",
                path.display()
            ))
            .hint("upgrade fabprov, or plan again")),
        }
    }

    /// The plan's choice of hosts and tasks holds where the command line makes none.
    pub fn complete(&self, selection: &mut Selection) {
        if selection.limit.is_empty() {
            selection.limit = self.limit.clone();
        }
        if selection.tags == Tags::default() {
            selection.tags = self.tags.clone();
        }
        if self.local {
            selection.place = Place::Local;
        }
    }
}
