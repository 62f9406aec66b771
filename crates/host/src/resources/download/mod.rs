//! `download`: a file from a URL, or an archive from one, unpacked into a folder.

mod receipt;
mod unpack;

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use self::receipt::{Placed, Receipt, Receipts};
use super::{Action, Context, Diff, Lock, Outputs, Resource, Role, Situation};
use crate::system::fetch::{Checksum, Url};
use crate::system::files::{Attributes, HostPath, Mode};
use crate::system::process::Runner;
use crate::system::{fetch, files, sha256};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Download {
    url: Url,
    path: HostPath,
    sha256: Option<Checksum>,
    mode: Option<Mode>,
    #[serde(default)]
    unpack: bool,
}

pub struct State {
    path: PathBuf,
    metadata: Option<Metadata>,
    /// Why it has to be downloaded, if it has to.
    reason: Option<String>,
}

impl Download {
    /// With a checksum, a new URL for the same file is no change.
    fn source(&self) -> String {
        self.sha256.as_ref().map_or_else(|| sha256(self.url.as_str()), Checksum::to_string)
    }

    fn attributes(&self) -> Attributes {
        Attributes { mode: self.mode, owner: None }
    }

    /// Why what is at `path` will not do.
    fn fault(&self, path: &Path, task: &str) -> Result<Option<String>> {
        let fault = match Receipts::at(path).take(task, &self.source()) {
            None => Some("nothing says that it came from there".into()),
            Some(receipt) if receipt.source != self.source() => Some("its source changed".into()),
            Some(receipt) => receipt.drift(),
        };
        // The receipt saves reading a large file, but the checksum has the last word.
        match self.sha256.as_ref().filter(|_| fault.is_some() && !self.unpack) {
            Some(wanted) if Checksum::of_file(path)? == *wanted => Ok(None),
            Some(_) => Ok(Some("its checksum differs".into())),
            None => Ok(fault),
        }
    }

    fn fetch_file(&self, path: &Path, runner: &Runner) -> Result<Placed> {
        let mut file =
            fetch::to_file(&self.url, self.sha256.as_ref(), files::parent_of(path), runner)?;
        // Another host that shares this folder would take a new time of writing for drift.
        let differs = !unpack::have_same_content(path, file.path());
        if differs {
            files::replace_from(path, file.as_file_mut(), &self.attributes())?;
        }
        Ok([(path.into(), differs)].into())
    }

    fn fetch_archive(&self, folder: &Path, runner: &Runner) -> Result<Placed> {
        files::create_folder(folder, &self.attributes())?;
        let archive = fetch::to_file(&self.url, self.sha256.as_ref(), folder, runner)?;
        unpack::into_folder(archive.path(), folder, runner)
            .map_err(|error| error.context(format!("cannot unpack {}", self.url)))
    }

    fn fetch(&self, path: &Path, Context { situation, runner }: &Context) -> Result<()> {
        let (mut receipts, source) = (Receipts::at(path), self.source());
        let earlier = receipts.take(&situation.task, &source).filter(|_| self.unpack);
        files::create_parents(path)?;
        let placed = match self.unpack {
            true => self.fetch_archive(path, runner)?,
            false => self.fetch_file(path, runner)?,
        };
        for file in earlier.iter().flat_map(Receipt::untouched_files) {
            if !placed.contains_key(file) && !receipts.has(file) {
                unpack::remove_from(path, file)?;
            }
        }
        receipts.add(&situation.task, source, placed, self.unpack);
        receipts.write(path)
    }
}

impl Resource for Download {
    type State = State;

    const ROLE: Role = Role::Files;
    const OUTPUTS: &'static [&'static str] = &["path"];

    fn locks(&self, home: &Path) -> Vec<Lock> {
        vec![Lock::Path(self.path.under(home))]
    }

    fn observe(&self, context: &Context) -> Result<State> {
        let path = self.path.resolve();
        let metadata = files::metadata(&path)?;
        let reason = match &metadata {
            None => Some("it is missing".into()),
            Some(found) if self.unpack && !found.is_dir() => {
                return Err(Error::new(format!("{} is not a folder", path.display()))
                    .hint("with `unpack`, `path` is the folder to unpack into"));
            }
            Some(found) if !self.unpack && !found.is_file() => {
                return Err(Error::new(format!("{} is not a file", path.display()))
                    .hint("end `path` with the file's name, or set `unpack = true`"));
            }
            Some(_) => self.fault(&path, &context.situation.task)?,
        };
        Ok(State { path, metadata, reason })
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let path = state.path.display();
        diff.output("path", &path);
        if let Some(reason) = &state.reason {
            let verb = if self.unpack { "unpack" } else { "download" };
            diff.change(format!("{verb} {} to {path} ({reason})", self.url));
        }
        if let (Some(mode), Some(old)) = (self.mode, state.metadata.as_ref().map(Mode::of))
            && mode != old
        {
            let action = Action::SetAttributes(state.path.clone(), self.attributes());
            diff.act(format!("{path}: mode {old} → {mode}"), action);
        }
        Ok(diff)
    }

    fn apply(&self, state: &State, diff: &Diff, context: &Context) -> Result<Outputs> {
        if state.reason.is_some() {
            self.fetch(&state.path, context)?;
        }
        diff.perform(&context.runner)?;
        Ok(Outputs::new())
    }
}
