//! A replacement in one tracked file, whose anchor must match exactly once.

use std::path::{Component, Path};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    pub file: String,
    find: String,
    replace: String,
    /// Leaves the patch out at a commit that has no such file.
    #[serde(default)]
    pub if_exists: bool,
}

impl Patch {
    pub fn check(&self) -> Result<()> {
        if self.file.is_empty()
            || !Path::new(&self.file).components().all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(Error::new(format!(
                "the patched file {:?} must be a plain path inside the checkout",
                self.file
            )));
        }
        match self.find.is_empty() {
            true => Err(Error::new("a patch's `find` is empty")),
            false => Ok(()),
        }
    }

    /// To follow the summary of a clone or a move.
    pub fn describe(&self) -> String {
        format!(", and patch {}{}", self.file, if self.if_exists { " if it exists" } else { "" })
    }

    pub fn apply(&self, text: &str) -> Result<String> {
        // Unlike `matches`, this counts matches that overlap.
        match text.char_indices().filter(|(at, _)| text[*at..].starts_with(&self.find)).count() {
            1 => Ok(text.replacen(&self.find, &self.replace, 1)),
            count => Err(Error::new(format!(
                "{:?} matches {count} times, and must match once",
                self.find
            ))
            .hint("pin `rev` to the commit that the patch was written for, or change `find`")),
        }
    }

    /// For a file that was also edited by hand.
    pub fn is_in(&self, text: &str) -> bool {
        text.contains(&self.replace)
            && (self.replace.contains(&self.find) || !text.contains(&self.find))
    }
}
