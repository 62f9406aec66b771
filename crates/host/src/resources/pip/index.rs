//! What a plan asks of pip's index: whether it has each missing package. Dependencies are not
//! resolved, as pip may have to download or build a package to learn them.

use std::process::Command;

use fabprov_model::error::{Context, Error, Result};

use super::failure;
use super::requirement::Requirement;
use crate::system::process::Runner;

const QUESTIONS_AT_ONCE: usize = 8;
const QUICKLY: [&str; 2] = ["--no-cache-dir", "--retries=2"];

/// `pip` gives the command for one of pip's verbs.
pub fn check_all(
    missing: &[&Requirement],
    pip: &(impl Fn(&str) -> Command + Sync),
    runner: &Runner,
) -> Result<()> {
    for batch in missing.chunks(QUESTIONS_AT_ONCE) {
        let listed = std::thread::scope(|scope| {
            let asking = batch.iter().map(|it| scope.spawn(|| is_listed(it, pip, runner)));
            Vec::from_iter(Vec::from_iter(asking).into_iter().map(|it| it.join().unwrap_or(false)))
        });
        for (requirement, _) in batch.iter().zip(listed).filter(|(_, is_listed)| !is_listed) {
            confirm_refusal(requirement, pip("install"), runner)?;
        }
    }
    Ok(())
}

fn is_listed(requirement: &Requirement, pip: impl Fn(&str) -> Command, runner: &Runner) -> bool {
    let mut command = pip("index");
    command.args(["versions", "--pre", &requirement.name]).args(QUICKLY);
    let printed = runner.run(&mut command).unwrap_or_default();
    let versions = printed.lines().find_map(|line| line.strip_prefix("Available versions: "));
    versions.is_some_and(|all| all.split(", ").any(|version| requirement.allows(version)))
}

/// The list leaves out yanked versions, which a pin still installs, and ignores the `[install]`
/// section of pip's settings. So pip is asked to install it in a temporary folder.
fn confirm_refusal(requirement: &Requirement, mut install: Command, runner: &Runner) -> Result<()> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    install.args(QUICKLY).args(["--no-deps", "--no-user", "--target"]).arg(folder.path());
    let finished = runner.try_run(install.arg(&requirement.text))?;
    let complaint = String::from_utf8_lossy(&finished.stderr);
    // A build may fail here, and work with the task's own settings.
    if !complaint.contains("No matching distribution found") {
        return Ok(());
    }
    Err(Error::new(format!("pip can't get {}", requirement.text))
        .with_output(failure::excerpt(&complaint))
        .hint("check the name, the version and `index_url`, and that the host reaches the index"))
}
