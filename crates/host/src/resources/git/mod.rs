//! `git`: a checkout at one revision, with its patches. The two together are one state, and
//! anything else that was changed there is somebody's work, which is never discarded.

mod patch;
mod repository;
mod submodules;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use patch::Patch;
use repository::{Repository, short};
use serde::{Deserialize, Serialize};
use submodules::Sources;

use super::{Context, Diff, Lock, Outputs, Resource, Situation};
use crate::facts::Scope;
use crate::system::files::{Attributes, HostPath, IoContext};
use crate::system::process::Runner;
use crate::system::text::{TextFile, shell_word};
use crate::system::{files, sha256};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Git {
    url: String,
    path: HostPath,
    /// A commit, tag or branch; the remote's default branch if left out.
    rev: Option<String>,
    #[serde(default)]
    patches: Vec<Patch>,
    #[serde(default)]
    submodules: bool,
    /// Mirrors, by the submodule's path.
    #[serde(default)]
    submodule_urls: BTreeMap<String, String>,
    #[serde(default)]
    local_edits: LocalEdits,
}

/// What becomes of edits that are in the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum LocalEdits {
    /// They stay, and the task fails.
    #[default]
    Keep,
    Stash,
}

pub struct Checkout {
    origin: Option<String>,
    head: String,
    /// `None` until it has been fetched.
    wanted: Option<String>,
    /// Tracked files that somebody else changed.
    edited: Vec<String>,
    /// Those of them that prevent the move to `wanted`, or lack their patch.
    in_the_way: Vec<String>,
    /// Tracked files that differ only by earlier patches.
    patched: Vec<String>,
    /// Commits that only `HEAD` leads to.
    has_own_commits: bool,
    /// The files to write so that the patches are in, with their new text; only at `wanted`.
    rewrites: Vec<(TextFile, String)>,
    /// Only at `wanted`.
    outdated_submodules: Vec<String>,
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
            if patch.if_exists && !repository.has_file(commit, &patch.file)? {
                continue;
            }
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
        let record = repository.record()?;
        let is_ours = |file: &String| {
            std::fs::read(repository.path.join(file))
                .is_ok_and(|bytes| record.patched.contains(&sha256(bytes)))
        };
        let (patched, edited): (Vec<_>, Vec<_>) =
            repository.modified_files()?.into_iter().partition(is_ours);
        let head = repository.commit("HEAD")?.unwrap_or_default();
        let wanted = repository.resolve(&self.url, self.rev())?;
        let at_wanted = wanted.as_ref() == Some(&head);
        let (mut rewrites, mut in_the_way) = (Vec::new(), Vec::new());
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
                    in_the_way.push(name);
                }
            }
            rewrites.retain(|(file, text)| file.text() != text);
        } else {
            in_the_way.clone_from(&edited);
            self.refuse_moved_tag(repository, wanted.as_deref())?;
        }
        let has_own_commits = !at_wanted && !head.is_empty() && repository.would_lose(&head)?;
        let outdated_submodules = match at_wanted && self.submodules {
            true => submodules::outdated(repository)?,
            false => Vec::new(),
        };
        Ok(Checkout {
            origin: repository.origin()?,
            head,
            wanted,
            edited,
            in_the_way,
            patched,
            has_own_commits,
            rewrites,
            outdated_submodules,
        })
    }

    /// A new host would get another commit for the same `rev`, so which one is meant is not known.
    fn refuse_moved_tag(&self, repository: &Repository, wanted: Option<&str>) -> Result<()> {
        let tag = self.rev();
        let (Some(here), Some(there)) = (wanted, repository.moved_tag(&self.url, tag)?) else {
            return Ok(());
        };
        let (path, here, there) = (repository.path.display(), short(here), short(&there));
        Err(Error::new(format!(
            "the tag {tag} has moved: {path} has it at {here}, the remote at {there}"
        ))
        .hint(format!(
            "set `rev` to one of the two commits, or to refs/tags/{tag}, which follows the tag"
        )))
    }

    fn refuse_edits(&self, path: &Path, checkout: &Checkout) -> Error {
        let (folder, files) = (path.display().to_string(), checkout.in_the_way.join(", "));
        let message = match checkout.wanted.as_ref() == Some(&checkout.head) {
            true => format!("{folder} has local edits in {files}, where a patch is missing"),
            false => format!("{folder} is not at {}, and has local edits in {files}", self.rev()),
        };
        Error::new(message).hint(format!(
            "fabprov never discards edits: run `git -C {} stash` on the host, or set `local_edits` \
             to \"stash\" (in the bundled playbooks, `deepep_local_edits`)",
            shell_word(&folder)
        ))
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
        repository.remember(&commit, texts.values().map(sha256))?;
        if !checkout.in_the_way.is_empty() {
            repository.stash(&checkout.in_the_way)?;
        }
        if commit != checkout.head {
            if self.submodules {
                submodules::remove_those_not_in(repository, &commit)?;
            }
            for file in &checkout.patched {
                repository.run(&["checkout", "--quiet", "HEAD", "--", file])?;
            }
            repository.run(&[
                "checkout",
                "--quiet",
                "--no-overwrite-ignore",
                "--no-recurse-submodules",
                "--detach",
                &commit,
            ])?;
        }
        let Checkout { rewrites, outdated_submodules, .. } = self.inspect(repository)?;
        if !outdated_submodules.is_empty() {
            let sources = Sources { urls: &self.submodule_urls, parent: &self.url };
            submodules::update(repository, &sources, "")?;
        }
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
        if !self.submodules && !self.submodule_urls.is_empty() {
            return Err(
                Error::new("`submodule_urls` has no effect").hint("add `submodules = true`")
            );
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
        let patched: BTreeSet<_> = self.patches.iter().map(Patch::describe).collect();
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
        if !checkout.in_the_way.is_empty() {
            if self.local_edits == LocalEdits::Keep {
                return Err(self.refuse_edits(path, checkout));
            }
            diff.change(format!("stash the local edits in {}", checkout.in_the_way.join(", ")));
        }
        if checkout.wanted.as_ref() != Some(&checkout.head) {
            if checkout.has_own_commits {
                let (path, rev) = (path.display(), self.rev());
                return Err(Error::new(format!(
                    "{path} is not at {rev}, and has commits that are on no branch"
                ))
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
        for submodule in &checkout.outdated_submodules {
            diff.change(format!("check out the submodule {submodule}"));
        }
        let mut staying = checkout.edited.clone();
        staying.retain(|file| !checkout.in_the_way.contains(file));
        if !staying.is_empty() {
            diff.notes.push(format!("local edits are left as they are: {}", staying.join(", ")));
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
