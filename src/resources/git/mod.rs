//! `git`: a checkout at one revision, with its patches. The two together are one state, and
//! anything else that was changed there is somebody's work, which is never discarded.

mod patch;
mod repository;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Context, Diff, Lock, Outputs, Resource, Situation};
use crate::error::{Error, Result};
use crate::facts::Scope;
use crate::system::files::{self, Attributes, HostPath, IoContext};
use crate::system::process::Runner;
use crate::system::sha256;
use crate::system::text::TextFile;
use patch::Patch;
use repository::Repository;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Git {
    url: String,
    path: HostPath,
    /// A commit, tag or branch; the remote's default branch if left out.
    rev: Option<String>,
    #[serde(default)]
    patches: Vec<Patch>,
}

/// What fabprov itself did to a checkout, kept in its git folder.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    commits: BTreeSet<String>,
    /// The hashes of the patched files that it wrote.
    patched: BTreeSet<String>,
}

pub struct Checkout {
    origin: Option<String>,
    head: String,
    /// `None` until it has been fetched.
    wanted: Option<String>,
    /// Tracked files that somebody else changed.
    edited: Vec<String>,
    /// Tracked files that differ only by earlier patches.
    patched: Vec<String>,
    /// Commits that only `HEAD` leads to.
    has_own_commits: bool,
    /// The files to write so that the patches are in, with their new text; only at `wanted`.
    rewrites: Vec<(TextFile, String)>,
}

fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

impl Git {
    fn rev(&self) -> &str {
        self.rev.as_deref().unwrap_or("HEAD")
    }

    /// Each patched file's text at `commit`.
    fn patched_texts(
        &self,
        repository: &Repository,
        commit: &str,
    ) -> Result<BTreeMap<String, String>> {
        let mut texts = BTreeMap::new();
        for patch in &self.patches {
            let text = texts
                .remove(&patch.file)
                .map_or_else(|| repository.file_at(commit, &patch.file), Ok);
            let patched = text.and_then(|text| patch.apply(&text));
            texts.insert(
                patch.file.clone(),
                patched.map_err(|error| {
                    error.context(format!("cannot patch {} at {}", patch.file, short(commit)))
                })?,
            );
        }
        Ok(texts)
    }

    fn inspect(&self, repository: &Repository) -> Result<Checkout> {
        let record: Record = files::read_json(&repository.record_path()?).unwrap_or_default();
        let is_ours = |file: &String| {
            std::fs::read(repository.path.join(file))
                .is_ok_and(|bytes| record.patched.contains(&sha256(bytes)))
        };
        let (patched, edited): (Vec<_>, Vec<_>) =
            repository.modified_files()?.into_iter().partition(is_ours);
        let head = repository.commit("HEAD")?.unwrap_or_default();
        let wanted = repository.resolve(&self.url, self.rev())?;
        let at_wanted = wanted.as_ref() == Some(&head);
        let mut rewrites = Vec::new();
        if at_wanted {
            let mut texts = self.patched_texts(repository, &head)?;
            for file in
                patched.iter().filter(|file| !self.patches.iter().any(|patch| patch.file == **file))
            {
                texts.insert(file.clone(), repository.file_at(&head, file)?);
            }
            for (name, text) in texts {
                let file = TextFile::read(repository.path.join(&name))?;
                if !edited.contains(&name) {
                    rewrites.push((file, text));
                } else if !self
                    .patches
                    .iter()
                    .filter(|patch| patch.file == name)
                    .all(|patch| patch.is_in(file.text()))
                {
                    return Err(Error::new(format!(
                        "{} has local edits, and lacks its patch",
                        file.path.display()
                    ))
                    .hint("stash or undo the edits, or make the patch's change by hand"));
                }
            }
            rewrites.retain(|(file, text)| file.text() != text);
        }
        let has_own_commits = !at_wanted
            && !head.is_empty()
            && !record.commits.contains(&head)
            && !repository.is_on_a_ref(&head)?;
        Ok(Checkout {
            origin: repository.origin()?,
            head,
            wanted,
            edited,
            patched,
            has_own_commits,
            rewrites,
        })
    }

    fn update(&self, repository: &Repository, checkout: &Checkout) -> Result<()> {
        if checkout.origin.as_ref() != Some(&self.url) {
            repository.run(&[
                "remote",
                if checkout.origin.is_some() { "set-url" } else { "add" },
                "origin",
                &self.url,
            ])?;
        }
        let commit =
            checkout.wanted.clone().map_or_else(|| repository.fetch(&self.url, self.rev()), Ok)?;
        // A patch that doesn't fit stops the task before the tree is touched.
        let texts = self.patched_texts(repository, &commit)?;
        let mut record: Record = files::read_json(&repository.record_path()?).unwrap_or_default();
        record.commits.insert(commit.clone());
        record.patched.extend(texts.values().map(sha256));
        files::write_json(&repository.record_path()?, &record)?;
        if commit != checkout.head {
            for file in &checkout.patched {
                repository.run(&["checkout", "--quiet", "HEAD", "--", file])?;
            }
            repository.run(&[
                "checkout",
                "--quiet",
                "--no-overwrite-ignore",
                "--detach",
                &commit,
            ])?;
        }
        let rewrites = self.inspect(repository)?.rewrites;
        rewrites.iter().try_for_each(|(file, text)| {
            files::replace(&file.path, text.as_bytes(), &Attributes::default())
        })
    }

    /// Works beside the path and renames, so that an interrupted clone leaves nothing in the way.
    fn clone_to(&self, path: &Path, runner: &Runner) -> Result<()> {
        files::create_parents(path)?;
        let staging = tempfile::Builder::new()
            .prefix(".fabprov-")
            .tempdir_in(files::parent_of(path))
            .at("create", path)?;
        let repository = Repository::clone(&self.url, staging.path().join("clone"), runner)?;
        self.update(&repository, &self.inspect(&repository)?)?;
        std::fs::rename(&repository.path, path).at("create", path)
    }
}

impl Resource for Git {
    /// No checkout if there is nothing at the path yet.
    type State = (PathBuf, Option<Checkout>);

    const WATCHED: bool = true;
    const OUTPUTS: &'static [&'static str] = &["commit", "path"];

    fn check(&self) -> Result<()> {
        if [&self.url, self.rev()].iter().any(|text| text.is_empty() || text.starts_with('-')) {
            return Err(Error::new("`url` and `rev` must not be empty or begin with a dash"));
        }
        self.patches.iter().try_for_each(Patch::check)
    }

    fn watch(&self, scope: &mut Scope) {
        scope.checkouts.push(self.path.clone());
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        vec![Lock::Path(self.path.under(home))]
    }

    fn observe(&self, Context { runner, .. }: &Context) -> Result<Self::State> {
        let path = self.path.resolve();
        if path.join(".git").exists() {
            let checkout = self.inspect(&Repository { path: path.clone(), runner })?;
            return Ok((path, Some(checkout)));
        }
        match files::metadata(&path)?
            .is_none_or(|found| found.is_dir() && files::list(&path).is_empty())
        {
            true => Ok((path, None)),
            false => {
                Err(Error::new(format!("{} exists and is not a git checkout", path.display()))
                    .hint("move it out of the way, or choose another `path`"))
            }
        }
    }

    fn diff(&self, (path, checkout): &Self::State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        diff.output("path", path.display());
        let patched: BTreeSet<_> =
            self.patches.iter().map(|patch| format!(", and patch {}", patch.file)).collect();
        let patched: String = patched.into_iter().collect();
        let Some(checkout) = checkout else {
            diff.change(format!(
                "clone {} at {} into {}{patched}",
                self.url,
                self.rev(),
                path.display()
            ));
            return Ok(diff);
        };
        diff.output("commit", &checkout.head);
        if checkout.origin.as_ref() != Some(&self.url) {
            diff.change(format!("set the origin of {} to {}", path.display(), self.url));
        }
        if checkout.wanted.as_ref() != Some(&checkout.head) {
            let refusal = |what: String| {
                Error::new(format!("{} is not at {}, and has {what}", path.display(), self.rev()))
            };
            if !checkout.edited.is_empty() {
                return Err(refusal(format!("local edits in {}", checkout.edited.join(", ")))
                    .hint("stash or undo them: fabprov never discards them"));
            }
            if checkout.has_own_commits {
                return Err(refusal("commits that are on no branch".into())
                    .hint("keep them with `git branch NAME`"));
            }
            diff.change(format!(
                "move {} from {} to {}{patched}",
                path.display(),
                short(&checkout.head),
                self.rev()
            ));
        }
        for (file, text) in &checkout.rewrites {
            diff.change_text(
                format!("patch {}", file.path.display()),
                file.text().as_bytes(),
                text.as_bytes(),
            );
        }
        if !checkout.edited.is_empty() {
            diff.notes
                .push(format!("local edits are left as they are: {}", checkout.edited.join(", ")));
        }
        Ok(diff)
    }

    fn apply(
        &self,
        (path, checkout): &Self::State,
        _: &Diff,
        Context { runner, .. }: &Context,
    ) -> Result<Outputs> {
        match checkout {
            Some(checkout) => self.update(&Repository { path: path.clone(), runner }, checkout)?,
            None => self.clone_to(path, runner)?,
        }
        Ok(Outputs::new())
    }
}
