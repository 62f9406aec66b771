//! `line`: one line of a file that others also write.

use std::path::Path;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::edited_file::EditedFile;
use super::file_check::{FileCheck, apply_checked};
use super::{Context, Diff, Lock, Outputs, Presence, Resource, Role, Situation, Treatment};
use crate::system::files::{HostPath, Mode};
use crate::system::text::append;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line {
    path: HostPath,
    line: String,
    /// Lines that begin like this give way to `line`.
    replaces: Option<String>,
    mode: Option<Mode>,
    owner: Option<String>,
    check: Option<FileCheck>,
    #[serde(default)]
    state: Presence,
}

impl Line {
    fn wanted(&self) -> &str {
        self.line.trim_end_matches(['\n', '\r'])
    }

    fn edit(&self, text: &str) -> String {
        let mut placed = self.state == Presence::Absent;
        let mut edited = String::new();
        for line in text.split_inclusive('\n') {
            let bare = line.trim_end_matches(['\n', '\r']);
            let begins_with = |start: &String| bare.trim_start().starts_with(start.trim_start());
            let rival = self.replaces.as_ref().is_some_and(begins_with);
            if !rival && bare != self.wanted() {
                edited += line;
            } else if !placed || (!rival && self.state == Presence::Present) {
                edited.extend([self.wanted(), &line[bare.len()..]]);
                placed = true;
            }
        }
        if placed { edited } else { append(&edited, self.wanted()) }
    }
}

impl Resource for Line {
    type State = EditedFile;

    const ROLE: Role = Role::Files;
    const KEYS: &'static [(&'static str, Treatment)] = &[("check", Treatment::Shell)];

    fn check(&self) -> Result<()> {
        if self.wanted().contains('\n') {
            return Err(Error::new("`line` holds several lines").hint("use a `block` task"));
        }
        match self.wanted().is_empty() || self.replaces.as_deref().map(str::trim) == Some("") {
            true => Err(Error::new("`line` and `replaces` must not be empty")),
            false => Ok(()),
        }
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        vec![Lock::Path(self.path.under(home))]
    }

    fn observe(&self, _: &Context) -> Result<EditedFile> {
        EditedFile::read(&self.path, self.mode, self.owner.as_deref())
    }

    fn diff(&self, file: &EditedFile, _: &Situation) -> Result<Diff> {
        Ok(file.diff(&self.edit(file.old.text())))
    }

    fn apply(&self, _: &EditedFile, diff: &Diff, context: &Context) -> Result<Outputs> {
        apply_checked(self.check.as_ref(), diff, context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_settle_in_one_pass() {
        for (replaces, state, before, after) in [
            (None, Presence::Present, "", "a=1\n"),
            (None, Presence::Present, "x", "x\na=1\n"),
            (None, Presence::Present, "a=1\r\nx\r\n", "a=1\r\nx\r\n"),
            (None, Presence::Present, "a=10\n", "a=10\na=1\n"),
            (Some("a="), Presence::Present, "a=2\nx\n  a=3\n", "a=1\nx\n"),
            (Some("  a="), Presence::Present, "  a=2\nx\n", "a=1\nx\n"),
            (Some("old="), Presence::Present, "old=2\nx\n", "a=1\nx\n"),
            (None, Presence::Absent, "a=1\nx\na=1", "x\n"),
        ] {
            let path = HostPath::try_from("/f".to_owned()).unwrap();
            let replaces = replaces.map(String::from);
            let line = Line {
                path,
                line: "a=1".into(),
                replaces,
                mode: None,
                owner: None,
                check: None,
                state,
            };
            assert_eq!(line.edit(before), after);
            assert_eq!(line.edit(after), after);
        }
    }
}
