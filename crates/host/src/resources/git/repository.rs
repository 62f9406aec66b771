//! Questions and orders for the `git` program.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use fabprov_model::error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use crate::system::files;
use crate::system::process::Runner;

/// The remote's tags are fetched to here: into `refs/tags`, one that has moved would fail the fetch.
const REMOTE_TAGS: &str = "refs/fabprov/tags";

/// What fabprov itself did to a checkout, kept in its git folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    commits: BTreeSet<String>,
    /// The hashes of the patched files that it wrote.
    pub patched: BTreeSet<String>,
}

pub struct Repository<'a> {
    pub path: PathBuf,
    pub runner: &'a Runner,
}

pub fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

fn git(runner: &Runner) -> Command {
    let mut command = runner.tool("git");
    // No optional locks: `status` would otherwise rewrite the index during a plan.
    command.envs([
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_OPTIONAL_LOCKS", "0"),
        ("GIT_LITERAL_PATHSPECS", "1"),
    ]);
    command
}

fn unreachable(error: Error) -> Error {
    error.hint("check that the host can reach `url` with no password, or point it at a mirror")
}

impl<'a> Repository<'a> {
    pub fn clone(url: &str, path: PathBuf, runner: &'a Runner) -> Result<Self> {
        runner
            .run(git(runner).args(["clone", "--progress", "--origin=origin", "--", url]).arg(&path))
            .map_err(unreachable)?;
        Ok(Self { path, runner })
    }

    /// The submodule at `path`.
    pub fn inside(&self, path: &str) -> Self {
        Self { path: self.path.join(path), runner: self.runner }
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut command = git(self.runner);
        command.current_dir(&self.path).args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        self.runner.run(&mut self.git(arguments))
    }

    /// `None` if git says no.
    pub fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let finished = self.runner.try_run(&mut self.git(arguments))?;
        Ok(finished.status.success().then(|| finished.text().trim().to_owned()))
    }

    fn record_path(&self) -> Result<PathBuf> {
        Ok(self.path.join(self.run(&["rev-parse", "--git-path", "fabprov.json"])?.trim_end()))
    }

    pub fn record(&self) -> Result<Record> {
        Ok(files::read_json(&self.record_path()?).unwrap_or_default())
    }

    pub fn remember(&self, commit: &str, patched: impl IntoIterator<Item = String>) -> Result<()> {
        let mut record = self.record()?;
        record.commits.insert(commit.into());
        record.patched.extend(patched);
        files::write_json(&self.record_path()?, &record)
    }

    pub fn origin(&self) -> Result<Option<String>> {
        self.ask(&["config", "--get", "remote.origin.url"])
    }

    pub fn commit(&self, name: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")])
    }

    /// Whether leaving `head` would orphan commits that somebody made here.
    pub fn would_lose(&self, head: &str) -> Result<bool> {
        Ok(!self.record()?.commits.contains(head)
            && self.run(&["for-each-ref", "--count=1", "--contains", head])?.is_empty())
    }

    pub fn stash(&self, files: &[String]) -> Result<()> {
        let mut arguments = vec!["stash", "push", "--message=Set aside by fabprov", "--"];
        arguments.extend(files.iter().map(String::as_str));
        self.run(&arguments).map(drop)
    }

    pub fn has_file(&self, commit: &str, file: &str) -> Result<bool> {
        Ok(self.ask(&["cat-file", "-e", &format!("{commit}:{file}")])?.is_some())
    }

    pub fn modified_files(&self) -> Result<Vec<String>> {
        let status = self.run(&[
            "status",
            "--porcelain",
            "-z",
            "--untracked-files=no",
            "--no-renames",
            "--ignore-submodules=all",
        ])?;
        Ok(status.split('\0').filter_map(|entry| entry.get(3..)).map(String::from).collect())
    }

    pub fn file_at(&self, commit: &str, file: &str) -> Result<String> {
        let finished = self.runner.try_run(&mut self.git(&[
            "cat-file",
            "blob",
            &format!("{commit}:{file}"),
        ]))?;
        match finished.status.success() {
            true => String::from_utf8(finished.stdout).context("it is not UTF-8 text"),
            false => Err(Error::new("that commit has no such file")
                .hint("pin `rev` to the commit that the patch was written for")),
        }
    }

    /// The commit that `rev` means, if it is here already. Only a branch, which moves, costs a
    /// question to the remote.
    pub fn resolve(&self, url: &str, rev: &str) -> Result<Option<String>> {
        let is_hash = rev.len() >= 4 && rev.chars().all(|c| c.is_ascii_hexdigit());
        if let Some(commit) = self.commit(&format!("refs/tags/{rev}"))? {
            return Ok(Some(commit));
        }
        if is_hash
            && let Some(commit) =
                self.commit(rev)?.filter(|commit| commit.starts_with(&rev.to_ascii_lowercase()))
        {
            return Ok(Some(commit));
        }
        if is_hash && rev.len() >= 40 {
            return Ok(None);
        }
        let names = [rev.to_owned(), format!("refs/heads/{rev}")];
        let listed =
            self.run(&["ls-remote", "--", url, &names[0], &names[1]]).map_err(unreachable)?;
        let tip = listed
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .find(|(_, name)| names.iter().any(|known| known == name));
        tip.map_or(Ok(None), |(commit, _)| self.commit(commit))
    }

    /// Where the remote has the tag, if that is another commit than it is here. A remote that
    /// can't be reached has no say.
    pub fn moved_tag(&self, url: &str, tag: &str) -> Result<Option<String>> {
        let name = format!("refs/tags/{tag}");
        let Some(here) = self.commit(&name)? else { return Ok(None) };
        let listed = self.ask(&["ls-remote", "--", url, &name, &format!("{name}^{{}}")])?;
        // An annotated tag has two lines, and the second is its commit.
        let there = listed.as_deref().and_then(|listed| listed.lines().last()?.split_once('\t'));
        Ok(there.map(|(commit, _)| commit.to_owned()).filter(|commit| *commit != here))
    }

    pub fn fetch(&self, url: &str, rev: &str) -> Result<String> {
        let (branches, tags) =
            ("+refs/heads/*:refs/remotes/origin/*", format!("+refs/tags/*:{REMOTE_TAGS}/*"));
        self.run(&["fetch", "--progress", "--recurse-submodules=no", "origin", branches, &tags])
            .map_err(unreachable)?;
        let fetched_tag = format!("{REMOTE_TAGS}/{rev}");
        if self.commit(&fetched_tag)?.is_some() {
            self.run(&["update-ref", &format!("refs/tags/{rev}"), &fetched_tag])?;
        }
        if let Some(commit) = self.resolve(url, rev)? {
            return Ok(commit);
        }
        // A commit that is on no branch, such as a pull request's, has to be asked for by name.
        self.ask(&["fetch", "origin", rev])?;
        self.resolve(url, rev)?.ok_or_else(|| {
            Error::new(format!("{url} has no commit, tag or branch {rev:?}")).hint("check `rev`")
        })
    }
}
