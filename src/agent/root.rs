//! The second, root-owned copy of the agent. The first starts it under sudo and relays to it.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::error::{Context, Error, Result};
use crate::protocol::{Client, Request};
use crate::system::files::{self, Attributes, Mode};
use crate::system::{ROOT_STATE_DIR, sha256};

#[derive(Default)]
pub struct RootAgent(OnceCell<Result<Client>>);

impl RootAgent {
    pub async fn client(&self) -> Result<Client> {
        self.0.get_or_init(start).await.clone()
    }
}

fn own_path() -> Result<PathBuf> {
    std::env::current_exe().context("finding the agent's own file")
}

/// This program, and where root keeps it.
fn own_copy() -> Result<(Vec<u8>, PathBuf)> {
    let program = std::fs::read(own_path()?).context("reading the agent's own file")?;
    let path = Path::new(ROOT_STATE_DIR).join("agents").join(sha256(&program));
    Ok((program, path))
}

/// Runs as root.
pub fn install() -> Result<()> {
    let (program, path) = own_copy()?;
    files::replace(&path, &program, &Attributes { mode: Some(Mode(0o755)), owner: None })
}

fn sudo(program: &Path, action: &str) -> Command {
    let mut command = Command::new("sudo");
    command.args(["-n", "-H", "--"]).arg(program).arg(action);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn refused(why: &str) -> Error {
    Error::new(format!("cannot become root: {}", why.trim()))
        .hint("give the login user sudo without a password (NOPASSWD), or log in as root")
}

async fn start() -> Result<Client> {
    let cannot_run = |error| refused(&format!("sudo: {error}"));
    let (program, path) = own_copy()?;
    if std::fs::read(&path).ok() != Some(program) {
        let output = sudo(&own_path()?, "install").output().await.map_err(cannot_run)?;
        if !output.status.success() {
            return Err(refused(&String::from_utf8_lossy(&output.stderr)));
        }
    }
    let mut child = sudo(&path, "serve").spawn().map_err(cannot_run)?;
    let (stdout, stdin) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
    let client = Client::new(stdout, stdin);
    if client.call(Request::Ping, false, drop).await.is_ok() {
        return Ok(client);
    }
    drop(client);
    let output = child.wait_with_output().await.map_err(cannot_run)?;
    Err(refused(&String::from_utf8_lossy(&output.stderr)))
}
