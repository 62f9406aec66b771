//! Questions and orders for the `git` program.

use std::path::PathBuf;
use std::process::Command;

use crate::error::{Context, Error, Result};
use crate::system::process::Runner;

pub struct Repository<'a> {
    pub path: PathBuf,
    pub runner: &'a Runner,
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

    fn git(&self, arguments: &[&str]) -> Command {
        let mut command = git(self.runner);
        command.current_dir(&self.path).args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        self.runner.run(&mut self.git(arguments))
    }

    /// `None` if git says no.
    fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let finished = self.runner.try_run(&mut self.git(arguments))?;
        Ok(finished.status.success().then(|| finished.text().trim().to_owned()))
    }

    pub fn record_path(&self) -> Result<PathBuf> {
        Ok(self.path.join(self.run(&["rev-parse", "--git-path", "fabprov.json"])?.trim_end()))
    }

    pub fn origin(&self) -> Result<Option<String>> {
        self.ask(&["config", "--get", "remote.origin.url"])
    }

    pub fn commit(&self, name: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")])
    }

    pub fn is_on_a_ref(&self, commit: &str) -> Result<bool> {
        Ok(!self.run(&["for-each-ref", "--count=1", "--contains", commit])?.is_empty())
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

    pub fn fetch(&self, url: &str, rev: &str) -> Result<String> {
        self.run(&["fetch", "--progress", "--tags", "origin"]).map_err(unreachable)?;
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
