//! `block`: marked lines in a file that others also write.

use std::path::Path;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::edited_file::EditedFile;
use super::file_check::{FileCheck, apply_checked};
use super::{Context, Diff, Lock, Outputs, Presence, Resource, Role, Situation, Treatment};
use crate::system::files::{HostPath, Mode};
use crate::system::text;
use crate::system::text::Position;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    path: HostPath,
    content: Option<String>,
    /// The name in the marker lines; the task's by default.
    marker: Option<String>,
    /// How the file begins a comment; `#` by default.
    comment: Option<String>,
    #[serde(default)]
    position: Position,
    mode: Option<Mode>,
    owner: Option<String>,
    check: Option<FileCheck>,
    #[serde(default)]
    state: Presence,
}

impl Resource for Block {
    type State = EditedFile;

    const ROLE: Role = Role::Files;
    const KEYS: &'static [(&'static str, Treatment)] = &[("check", Treatment::Shell)];

    fn check(&self) -> Result<()> {
        if self.state == Presence::Present && self.content.is_none() {
            return Err(Error::new("the key `content` is missing"));
        }
        let is_odd = |text: &String| text.is_empty() || text.contains('\n') || text.trim() != text;
        match self.marker.iter().chain(&self.comment).any(is_odd) {
            true => {
                Err(Error::new("`marker` and `comment` are each one line, with no space around it"))
            }
            false => Ok(()),
        }
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        vec![Lock::Path(self.path.under(home))]
    }

    fn observe(&self, _: &Context) -> Result<EditedFile> {
        EditedFile::read(&self.path, self.mode, self.owner.as_deref())
    }

    fn diff(&self, file: &EditedFile, situation: &Situation) -> Result<Diff> {
        let block = text::Block {
            name: self.marker.as_ref().unwrap_or(&situation.task),
            comment: self.comment.as_deref().unwrap_or("#"),
            position: self.position,
        };
        let content = self.content.as_deref().filter(|_| self.state == Presence::Present);
        Ok(file.diff(&block.set(&file.old, content)?))
    }

    fn apply(&self, _: &EditedFile, diff: &Diff, context: &Context) -> Result<Outputs> {
        apply_checked(self.check.as_ref(), diff, context)
    }
}
