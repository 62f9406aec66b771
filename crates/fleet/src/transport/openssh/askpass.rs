//! Brings ssh's questions to the controller. ssh runs fabprov itself as its `SSH_ASKPASS`, and that
//! passes the prompt on through a socket in a private folder.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fabprov_model::error::{Context, Result};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;

const SOCKET: &str = "FABPROV_ASKPASS_SOCKET";
const LISTENING: &str = "cannot listen for ssh's questions";

pub struct Askpass {
    listener: UnixListener,
    path: PathBuf,
    _folder: TempDir,
}

pub struct Prompt {
    pub text: String,
    stream: UnixStream,
}

impl Askpass {
    pub fn listen() -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("fabprov-").permissions(private).tempdir();
        let folder = folder.context(LISTENING)?;
        let path = folder.path().join("askpass");
        Ok(Self { listener: UnixListener::bind(&path).context(LISTENING)?, path, _folder: folder })
    }

    pub fn offer_to(&self, ssh: &mut Command) -> Result<()> {
        let own = std::env::current_exe().context("finding fabprov's own file")?;
        ssh.env("SSH_ASKPASS", own).env("SSH_ASKPASS_REQUIRE", "force").env(SOCKET, &self.path);
        Ok(())
    }

    pub async fn next_prompt(&self) -> Result<Prompt> {
        let (mut stream, _) = self.listener.accept().await.context(LISTENING)?;
        let mut text = String::new();
        stream.read_to_string(&mut text).await.context(LISTENING)?;
        Ok(Prompt { text, stream })
    }
}

impl Prompt {
    /// If ssh has gone meanwhile, its exit says why.
    pub async fn answer(mut self, answer: &str) {
        let _ = self.stream.write_all(format!("{answer}\n").as_bytes()).await;
    }
}

pub fn wants_password(prompt: &str) -> bool {
    let prompt = prompt.trim_end();
    prompt.ends_with("'s password:") || prompt.ends_with(") Password:")
}

/// ssh words the first itself, and puts the account before whatever a server asks.
pub fn wants_password_of(prompt: &str, user: &str, host: &str) -> bool {
    [format!("{user}@{host}'s password:"), format!("({user}@{host}) Password:")]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(prompt.trim_end()))
}

/// `Some` if ssh has run this program to ask a question.
pub fn serve_as_askpass() -> Option<ExitCode> {
    let socket = std::env::var_os(SOCKET)?;
    // A notice, as to touch a hardware key, wants no answer.
    if std::env::var_os("SSH_ASKPASS_PROMPT").is_some_and(|kind| kind == "none") {
        return Some(ExitCode::SUCCESS);
    }
    let prompt = std::env::args_os().nth(1).unwrap_or_default();
    let relayed = relay(socket.as_ref(), &prompt.to_string_lossy());
    Some(relayed.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn relay(socket: &Path, prompt: &str) -> std::io::Result<()> {
    let mut controller = std::os::unix::net::UnixStream::connect(socket)?;
    controller.write_all(prompt.as_bytes())?;
    controller.shutdown(Shutdown::Write)?;
    let mut answer = Vec::new();
    controller.read_to_end(&mut answer)?;
    std::io::stdout().write_all(&answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_password_answers_no_other_question() {
        for (prompt, is_its_password, is_a_password) in [
            ("me@a.example's password: ", true, true),
            ("(me@a.example) Password: ", true, true),
            ("me@bastion.example's password: ", false, true),
            ("(me@bastion.example) me@a.example's password: ", false, true),
            ("(me@a.example) One-time password: ", false, false),
            ("Enter passphrase for key 'id': ", false, false),
        ] {
            assert_eq!(wants_password_of(prompt, "me", "a.example"), is_its_password, "{prompt}");
            assert_eq!(wants_password(prompt), is_a_password, "{prompt}");
        }
    }
}
