//! This machine as a host, with no SSH.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::AtomicBool;

use fabprov_model::error::{Context, Result};
use futures_util::future::BoxFuture;
use tokio::process::Command;

use super::dialer::{Dialer, Pipes};

#[derive(Default)]
pub struct Local {
    /// Where the script starts, if not in the current folder.
    pub folder: Option<PathBuf>,
}

impl Dialer for Local {
    fn run<'a>(&'a self, script: &'a str, _: &'a AtomicBool) -> BoxFuture<'a, Result<Pipes>> {
        Box::pin(async move {
            let mut command = Command::new("/bin/sh");
            command
                .args(["-c", script])
                .env(fabprov_host::system::STARTED_LOCALLY, "1")
                .env_remove("FABPROV_SUDO_PASSWORD")
                .env_remove("FABPROV_SSH_PASSWORD");
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            if let Some(folder) = self.folder.as_ref().filter(|folder| folder.is_dir()) {
                command.current_dir(folder);
            }
            // It is never killed: an agent finishes its steps when its input ends.
            Ok(Pipes::of_child(&mut command.spawn().context("cannot run sh")?))
        })
    }

    fn shares_files(&self) -> bool {
        true
    }
}
