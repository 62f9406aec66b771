//! Where the journals are on a host.

use std::path::Path;

use fabprov_host::system::files::{Attributes, Mode};
use fabprov_host::system::{files, state_dir};
use fabprov_model::error::Result;
use fabprov_protocol::{Journal, Journals};
use nix::unistd::Uid;

/// What [`state_dir`] is for root.
pub const ROOT_STATE: &str = "/var/lib/fabprov";
const FILE: &str = "journal.json";

fn read_from(folder: &Path) -> Result<Journal> {
    let path = folder.join(FILE);
    let Some(json) = files::read(&path)? else { return Ok(Journal::default()) };
    Journal::parse(&json).map_err(|error| {
        error
            .context(format!("cannot read the journal {}", path.display()))
            .hint("it lists the `on_change` tasks that are still owed: run those, then delete it")
    })
}

/// This account's journal, and root's if it can be read.
pub fn read() -> Result<Journals> {
    let own = read_from(&state_dir())?;
    if Uid::effective().is_root() {
        return Ok(Journals { login: None, root: own });
    }
    Ok(Journals { login: Some(own), root: read_from(Path::new(ROOT_STATE)).unwrap_or_default() })
}

pub fn write(journal: &Journal) -> Result<()> {
    // A run with no root task has to see root's debts too. They hold names, and no values.
    let mode = if Uid::effective().is_root() { 0o644 } else { 0o600 };
    let attributes = Attributes { mode: Some(Mode(mode)), ..Attributes::default() };
    files::replace(&state_dir().join(FILE), &journal.to_json()?, &attributes)
}
