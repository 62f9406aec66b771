//! `directory`: a folder, its mode and its owner.

use std::fs::Metadata;
use std::path::{Component, Path};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::file::Entry;
use super::{Action, Context, Diff, Lock, Presence, Resource, Role, Situation};
use crate::system::files;
use crate::system::files::{HostPath, Mode};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Directory {
    path: HostPath,
    mode: Option<Mode>,
    owner: Option<String>,
    #[serde(default)]
    state: Presence,
}

impl Resource for Directory {
    type State = Entry;

    const ROLE: Role = Role::Files;
    const OUTPUTS: &'static [&'static str] = &["path"];

    /// An empty variable in a path must not cost the system. Only the host knows its other homes.
    fn check(&self) -> Result<()> {
        let path = self.path.under(Path::new("/home"));
        let too_broad = path.components().count() <= 2
            || path.components().any(|part| part == Component::ParentDir);
        match self.state == Presence::Absent && too_broad {
            true => Err(Error::new(
                "refusing to remove a home, a top-level folder, or a path with `..`",
            )
            .hint("check the variables in `path`")),
            false => Ok(()),
        }
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        vec![Lock::Path(self.path.under(home))]
    }

    fn observe(&self, _: &Context) -> Result<Entry> {
        let entry = Entry::read(&self.path, self.state, self.mode, self.owner.as_deref())?;
        if self.state == Presence::Absent && entry.metadata.as_ref().is_some_and(Metadata::is_dir) {
            files::check_removable(&entry.path)?;
        }
        Ok(entry)
    }

    fn diff(&self, entry: &Entry, _: &Situation) -> Result<Diff> {
        let path = entry.path.clone();
        let mut diff = Diff::default();
        diff.output("path", path.display());
        match (self.state, &entry.metadata) {
            (_, Some(found)) if !found.is_dir() => {
                return Err(Error::new(format!("{} is not a folder", path.display()))
                    .hint("check the path, or move what is there out of the way"));
            }
            (Presence::Absent, None) => {}
            (Presence::Absent, Some(_)) => diff.act(
                format!("remove {}/ and all that it holds", path.display()),
                Action::RemoveFolder(path),
            ),
            (Presence::Present, None) => diff.act(
                format!("create {}/", path.display()),
                Action::CreateFolder(path, entry.wanted),
            ),
            (Presence::Present, Some(_)) => entry.mend_attributes(&mut diff),
        }
        Ok(diff)
    }
}
