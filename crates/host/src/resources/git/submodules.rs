//! The submodules of a checkout, each at the commit that its parent records.

use std::collections::BTreeMap;
use std::path::Path;

use fabprov_model::error::{Error, Result};

use super::repository::{Repository, short};
use crate::system::files;

/// Where submodules come from, if not from where `.gitmodules` says.
pub struct Sources<'a> {
    /// By the submodule's path from the top of the checkout.
    pub urls: &'a BTreeMap<String, String>,
    /// The URL of the checkout itself.
    pub parent: &'a str,
}

struct Submodule {
    name: String,
    path: String,
    commit: String,
}

impl Sources<'_> {
    /// A local parent lends the submodules that it has, so that no network is needed.
    fn url_of(&self, path: &str) -> Option<String> {
        let local = Path::new(self.parent).join(path);
        let is_there = local.is_absolute() && local.join(".git").exists();
        self.urls.get(path).cloned().or_else(|| is_there.then(|| local.display().to_string()))
    }
}

fn listed(repository: &Repository, commit: &str) -> Result<Vec<Submodule>> {
    let blob = format!("{commit}:.gitmodules");
    let pattern = r"^submodule\..*\.path$";
    let entries = repository.ask(&["config", "-z", "--blob", &blob, "--get-regexp", pattern])?;
    let mut found = Vec::new();
    for entry in entries.unwrap_or_default().split('\0') {
        let Some((key, path)) = entry.split_once('\n') else { continue };
        let name = key.strip_prefix("submodule.").and_then(|rest| rest.strip_suffix(".path"));
        // `.gitmodules` may still name one that the tree has dropped.
        let in_tree = repository.run(&["ls-tree", commit, "--", path])?;
        let link = in_tree.strip_prefix("160000 commit ").and_then(|rest| rest.split_once('\t'));
        if let (Some(name), Some((commit, _))) = (name, link) {
            found.push(Submodule { name: name.into(), path: path.into(), commit: commit.into() });
        }
    }
    Ok(found)
}

/// `None` if it has no files yet, which is also how an interrupted clone leaves it.
fn head_of(submodule: &Repository) -> Result<Option<String>> {
    match submodule.path.join(".git").exists() && files::list(&submodule.path).len() > 1 {
        true => submodule.commit("HEAD"),
        false => Ok(None),
    }
}

/// The paths of those that are missing or at another commit.
pub fn outdated(repository: &Repository) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for Submodule { path, commit, .. } in listed(repository, "HEAD")? {
        let inner = repository.inside(&path);
        match head_of(&inner)? {
            Some(head) if head == commit => {
                paths.extend(outdated(&inner)?.iter().map(|nested| format!("{path}/{nested}")));
            }
            Some(head) if inner.would_lose(&head)? => {
                return Err(Error::new(format!(
                    "the submodule {} is not at {}, and has commits that are on no branch",
                    inner.path.display(),
                    short(&commit)
                ))
                .hint("keep them with `git branch NAME` in that folder"));
            }
            _ => paths.push(path),
        }
    }
    Ok(paths)
}

/// Git would leave those that `commit` lacks behind, as untracked folders.
pub fn remove_those_not_in(repository: &Repository, commit: &str) -> Result<()> {
    let staying = listed(repository, commit)?;
    for Submodule { path, .. } in listed(repository, "HEAD")? {
        if staying.iter().all(|other| other.path != path)
            && head_of(&repository.inside(&path))?.is_some()
        {
            // Not forced, so it refuses one that has edits.
            repository.run(&["submodule", "deinit", "--", &path]).map_err(|error| {
                error.hint(format!("stash or undo the edits in {path}, which `rev` does not have"))
            })?;
        }
    }
    Ok(())
}

/// `prefix` leads from the top of the checkout to `repository`.
pub fn update(repository: &Repository, sources: &Sources, prefix: &str) -> Result<()> {
    for Submodule { name, path, commit } in listed(repository, "HEAD")? {
        let (inner, full_path) = (repository.inside(&path), format!("{prefix}{path}"));
        let head = head_of(&inner)?;
        if head.as_ref() != Some(&commit) {
            repository.run(&["submodule", "init", "--", &path])?;
            repository.run(&["submodule", "sync", "--", &path])?;
            let mut redirection = None;
            if let Some(url) = sources.url_of(&full_path) {
                let declared = repository.run(&["config", &format!("submodule.{name}.url")])?;
                redirection = Some(format!("url.{url}.insteadOf={}", declared.trim_end()));
            }
            let mut arguments = Vec::new();
            if let Some(redirection) = &redirection {
                // Git refuses a local submodule in case the repository chose it. Here the user did.
                arguments.extend(["-c", redirection, "-c", "protocol.file.allow=always"]);
            }
            arguments.extend(["submodule", "update", "--checkout", "--progress"]);
            arguments.extend(head.is_none().then_some("--force"));
            arguments.extend(["--", &path]);
            repository.run(&arguments).map_err(|error| {
                error.context(format!("cannot check out the submodule {full_path}")).hint(
                    "if the host can't reach its source, name a mirror in `submodule_urls`; \
                     if it has edits, stash them",
                )
            })?;
            inner.remember(&commit, [])?;
        }
        update(&inner, sources, &format!("{full_path}/"))?;
    }
    Ok(())
}
