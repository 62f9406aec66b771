//! Runs `before` or `after` on the controller.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use fabprov_model::error::{Context, Error, Result};
use tokio::process::Command;

use crate::transport::ProcessGroup;

/// The script may hold secrets, so it is not among the arguments, which every account can read.
const RUN: &str = r#"eval "unset FABPROV_SCRIPT; $FABPROV_SCRIPT""#;
const SHOWN_LINES: usize = 20;

/// Dropping the future ends the script.
pub async fn run(name: &str, script: &str, folder: &Path, limit: Duration) -> Result<()> {
    let failed = |why: &dyn std::fmt::Display| {
        Error::new(format!("the hook `{name}` failed: {why}"))
            .hint("fix it under [rollout], and apply again")
    };
    // A file, as a daemon that it starts would keep a pipe open.
    let mut log = tempfile::tempfile().context("making a temporary file")?;
    let stream = || log.try_clone().context("making a temporary file");
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", RUN])
        .env("FABPROV_SCRIPT", script)
        .current_dir(Path::new(".").join(folder));
    command.stdin(Stdio::null()).stdout(stream()?).stderr(stream()?).process_group(0);
    let mut group = ProcessGroup(command.spawn().map_err(|why| failed(&why))?);
    let error = match tokio::time::timeout(limit, group.0.wait()).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => failed(&status),
        Ok(Err(why)) => failed(&why),
        Err(_) => failed(&format!("it took over {}", humantime::format_duration(limit))),
    };
    let mut printed = Vec::new();
    let _ = log.rewind().and_then(|()| log.read_to_end(&mut printed));
    let printed = String::from_utf8_lossy(&printed);
    let lines: Vec<_> = printed.lines().collect();
    Err(error.with_output(lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")))
}
