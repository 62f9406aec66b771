//! A file of which a task sets only a part, as `line` and `block` do.

use fabprov_model::error::Result;

use super::file::Entry;
use super::{Diff, Presence};
use crate::system::files::{HostPath, Mode};
use crate::system::text::TextFile;

pub struct EditedFile {
    pub old: TextFile,
    entry: Entry,
}

impl EditedFile {
    pub fn read(path: &HostPath, mode: Option<Mode>, owner: Option<&str>) -> Result<Self> {
        let entry = Entry::read(path, Presence::Present, mode, owner)?;
        Ok(Self { old: TextFile::read(&entry.path)?, entry })
    }

    /// What it takes for the file to hold `text`, with the mode and the owner that are wanted.
    pub fn diff(&self, text: &str) -> Diff {
        let mut diff = Diff::default();
        diff.edit_as(&self.old, text, self.entry.wanted);
        self.entry.mend_attributes(&mut diff);
        diff
    }
}
