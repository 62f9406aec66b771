//! The second, root-owned copy of the agent. The first starts it under sudo and relays to it.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use fabprov_host::system::{files, sha256};
use fabprov_model::error::{Context, Error, ErrorKind, Result};
use fabprov_protocol::Client;
use nix::unistd::{AccessFlags, access};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio::sync::Mutex;

pub const SERVE: &str = "serve-as-root";
pub const READY: &str = "fabprov-ready";

/// The second is for hosts that mount /var with noexec.
const FOLDERS: [&str; 2] = ["/var/lib/fabprov/agents", "/usr/local/libexec/fabprov"];
const PROMPT: &str = "fabprov-password:";
/// The last word of [`INSTALL`] when no folder would do.
const NO_ROOM: &str = "fabprov-no-room";
const PATIENCE: Duration = Duration::from_secs(120);

/// The program comes through a pipe, because root may not be able to read a home on NFS.
const INSTALL: &str = r#"hash=$1 size=$2 action=$3; shift 3; umask 022
for folder; do
  agent=$folder/$hash; new=$agent.$$
  mkdir -p "$folder" && true >"$new" && chmod 755 "$new" && [ -x "$new" ] || { rm -f "$new"; continue; }
  find "$folder" -type f -mtime +30 -delete
  echo fabprov-send; head -c "$size" | { cat >"$new"; cat >/dev/null; }
  case $(sha256sum <"$new") in "$hash"*) sync "$new"; mv -f "$new" "$agent"; exec "$agent" "$action";; esac
  rm -f "$new"
done
echo fabprov-no-room >&2; exit 1"#;

#[derive(Default)]
pub struct RootAgent(Mutex<State>);

#[derive(Default)]
struct State {
    started: Option<Result<Client>>,
    sudo: Sudo,
}

/// What this host's sudo has turned out to need.
#[derive(Default)]
struct Sudo {
    password: Option<String>,
    /// For `requiretty`. Both ends stay open for as long as sudo runs.
    terminal: Option<(OwnedFd, OwnedFd)>,
}

impl RootAgent {
    pub async fn client(&self) -> Result<Client> {
        let State { started, sudo } = &mut *self.0.lock().await;
        if let Some(started) = started {
            return started.clone();
        }
        started.insert(sudo.start().await).clone()
    }

    pub fn running(&self) -> Option<Client> {
        self.0.try_lock().ok()?.started.clone()?.ok()
    }

    /// Only the first is tried: wrong passwords can lock an account.
    pub async fn set_password(&self, password: String) {
        let mut state = self.0.lock().await;
        if state.sudo.password.is_none() {
            state.sudo.password = Some(password);
            state.started.take_if(|started| started.is_err());
        }
    }
}

impl Sudo {
    async fn start(&mut self) -> Result<Client> {
        loop {
            let attempt = tokio::time::timeout(PATIENCE, self.attempt()).await;
            let complaint = match attempt.context("sudo does not answer")?? {
                Ok(client) => return Ok(client),
                Err(complaint) => complaint,
            };
            if self.terminal.is_none() && complaint.contains("must have a tty") {
                let pty = nix::pty::openpty(None, None).context("opening a terminal for sudo")?;
                self.terminal = Some((pty.master, pty.slave));
                continue;
            }
            // sudo and sudo-rs word it differently.
            let wants_password = ["password is required", "authentication is required"];
            return Err(match &self.password {
                None if wants_password.iter().any(|words| complaint.contains(words)) => Error::new("sudo wants a password")
                    .of_kind(ErrorKind::NeedsPassword)
                    .hint("run fabprov in a terminal, which asks for it once, or set FABPROV_SUDO_PASSWORD"),
                Some(_) if complaint.matches(PROMPT).count() > 1 => {
                    Error::new("sudo refused the password").hint("it is the password of the login user on that host").of_kind(ErrorKind::NoRoot)
                }
                _ if complaint.contains(NO_ROOM) => Error::new(format!("neither {} can hold root's agent", FOLDERS.join(" nor ")))
                    .with_output(complaint.replace(PROMPT, "").replace(NO_ROOM, ""))
                    .hint("one of them must be writable, have free space and allow programs to run; a root file system that has turned read-only shows in `dmesg`")
                    .of_kind(ErrorKind::Refused),
                _ => Error::new(format!("cannot become root: {}", complaint.replace(PROMPT, "").trim()))
                    .hint("let the login user use sudo, or log in as root")
                    .of_kind(ErrorKind::NoRoot),
            });
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new("sudo");
        command.args(if self.password.is_some() {
            &["-k", "-S", "-p", PROMPT][..]
        } else {
            &["-n"]
        });
        command.args(["-H", "--"]).env("LANGUAGE", "C");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some((_, terminal)) = &self.terminal {
            control_by(&mut command, terminal);
        }
        command
    }

    /// The inner error is what sudo printed.
    async fn attempt(&self) -> Result<Result<Client, String>> {
        let own = std::env::current_exe().context("finding the agent's own file")?;
        let program = || std::fs::read(&own).context("reading the agent's own file");
        // The bootstrap has checked the name against the content.
        let hash = match files::name_of(&own).strip_prefix("agent-") {
            Some(hash) => hash.to_owned(),
            None => sha256(program()?),
        };
        let mut copies = FOLDERS.iter().map(|folder| Path::new(folder).join(&hash));
        let (mut command, mut to_send) = (self.command(), Vec::new());
        match copies.find(|copy| access(copy, AccessFlags::X_OK).is_ok()) {
            Some(copy) => command.arg(copy).arg(SERVE),
            None => {
                to_send = program()?;
                command
                    .args(["sh", "-c", INSTALL, "sh", &hash, &to_send.len().to_string(), SERVE])
                    .args(FOLDERS)
            }
        };
        let child = match command.spawn() {
            Ok(child) => child,
            Err(why) => return Ok(Err(format!("cannot run sudo: {why}"))),
        };
        let (mut stdin, stdout) = child.stdin.zip(child.stdout).expect("both are piped");
        let mut complaint = tokio::spawn(read_complaint(child.stderr.expect("it is piped")));
        let handshake = async {
            if let Some(password) = &self.password {
                stdin.write_all(format!("{password}\n").as_bytes()).await.ok()?;
            }
            let mut lines = BufReader::new(stdout).lines();
            loop {
                match lines.next_line().await.ok()??.trim_end() {
                    "fabprov-send" => stdin.write_all(&to_send).await.ok()?,
                    READY => return Some(Client::new(lines.into_inner(), stdin)),
                    _ => {}
                }
            }
        };
        Ok(tokio::select! {
            Some(client) = handshake => Ok(client),
            complaint = &mut complaint => Err(complaint.unwrap_or_default()),
        })
    }
}

/// Until sudo exits, or asks a second time.
async fn read_complaint(mut stderr: ChildStderr) -> String {
    let mut bytes = Vec::new();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    while stderr.read_buf(&mut bytes).await.is_ok_and(|read| read > 0)
        && text(&bytes).matches(PROMPT).count() < 2
    {}
    text(&bytes)
}

/// Gives the program a controlling terminal, while its input and output stay pipes.
#[allow(unsafe_code)]
fn control_by(command: &mut Command, terminal: &OwnedFd) {
    let terminal = terminal.as_raw_fd();
    // SAFETY: between fork and exec this makes two system calls, on a descriptor that is still open.
    unsafe {
        command.pre_exec(move || {
            nix::unistd::setsid()?;
            Ok(nix::errno::Errno::result(libc::ioctl(terminal, libc::TIOCSCTTY, 0)).map(drop)?)
        });
    }
}
