//! The system's `ssh` as a dialer, for what only it can do: passwords, Kerberos, ControlMaster.

mod askpass;

use std::ffi::OsString;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use askpass::Askpass;
pub use askpass::serve_as_askpass;
use fabprov_model::error::{Context, Error, ErrorKind, Result};
use futures_util::future::BoxFuture;
use tokio::io::AsyncBufReadExt;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::dialer::{Carrier, Dialer, Pipes, ProcessGroup};
use super::operator::Operator;
use super::route::Route;
use crate::config::HostKeys;

/// For an sshd that sheds logins under `MaxStartups`.
const HANDSHAKE_TRIES: u32 = 12;

/// ssh keeps the first value that it is given, so these win over its config.
const OPTIONS: [&str; 6] = [
    "ServerAliveInterval=15",
    "ServerAliveCountMax=6",
    // Wrong passwords can lock an account.
    "NumberOfPasswordPrompts=1",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
];

pub struct OpenSsh {
    pub route: Route,
    pub operator: Arc<Operator>,
}

impl Dialer for OpenSsh {
    fn run<'a>(
        &'a self,
        script: &'a str,
        has_answered: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<Pipes>> {
        Box::pin(async move {
            let mut tries = 1;
            loop {
                match self.log_in(script, has_answered).await {
                    Err(error) if error.is(ErrorKind::Lost) && tries < HANDSHAKE_TRIES => {
                        sleep(Duration::from_millis(fastrand::u64(..100 << tries.min(5)))).await;
                        tries += 1;
                    }
                    result => return result,
                }
            }
        })
    }

    fn patience(&self) -> Duration {
        self.route.timeout * 4
    }
}

impl OpenSsh {
    /// Only what the inventory says: ssh reads the rest from its config.
    fn arguments(&self) -> Vec<OsString> {
        let (route, settings) = (&self.route, &self.route.settings);
        let checking = match route.host_keys {
            HostKeys::Strict => "yes",
            HostKeys::AcceptNew => "accept-new",
        };
        let mut options = OPTIONS.map(String::from).to_vec();
        options.push(format!("StrictHostKeyChecking={checking}"));
        options.push(format!("ConnectTimeout={}", route.timeout.as_secs().max(1)));
        if let Some(file) = &settings.known_hosts {
            let path = file
                .to_string_lossy()
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('%', "%%");
            options.push(format!("UserKnownHostsFile=\"{path}\""));
        }
        let mut arguments: Vec<OsString> = vec!["-T".into(), "-x".into()];
        arguments.extend(options.iter().map(|option| format!("-o{option}").into()));
        for (flag, value) in [
            ("-F", settings.config.clone().map(OsString::from)),
            ("-i", settings.identity_file.clone().map(OsString::from)),
            ("-l", settings.user.clone().map(OsString::from)),
            ("-p", settings.port.map(|port| port.to_string().into())),
            ("-J", settings.jump.clone().map(OsString::from)),
        ] {
            arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        }
        arguments.extend(["--".into(), route.address.clone().into()]);
        arguments
    }

    /// Returns at the script's first output. The time that the operator takes to answer is not counted.
    async fn log_in(&self, script: &str, has_answered: &AtomicBool) -> Result<Pipes> {
        let askpass = Askpass::listen()?;
        let mut command = Command::new("ssh");
        askpass.offer_to(&mut command)?;
        // Out of the reach of Ctrl-C, after which running steps still need it.
        command.args(self.arguments()).arg(script).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().context("cannot run ssh");
        let mut ssh = ProcessGroup(
            child.map_err(|error| error.hint("install OpenSSH, or remove `client` under [ssh]"))?,
        );
        let stderr = ssh.0.stderr.take().expect("it is piped");
        let mut pipes = Pipes::of_child(&mut ssh.0);
        let complaints = tokio::spawn(pipes.stderr.clone().follow(stderr));
        loop {
            let prompt = tokio::select! {
                output = pipes.output.fill_buf() => {
                    if output.is_ok_and(|bytes| !bytes.is_empty()) {
                        break;
                    }
                    let _ = timeout(Duration::from_secs(1), complaints).await;
                    return Err(failure(&pipes.stderr.text()));
                }
                prompt = askpass.next_prompt() => prompt?,
                () = sleep(self.patience()) => {
                    let limit = humantime::format_duration(self.patience());
                    return Err(Error::new(format!("ssh did not log in within {limit}"))
                        .with_output(pipes.stderr.text())
                        .hint("check the address and the firewall, or raise `connect_timeout` under [ssh]"));
                }
            };
            has_answered.store(true, Ordering::Relaxed);
            let answer = self.answer(&prompt.text).await;
            // With no answer ssh would try an empty password, so it is ended first.
            if answer.is_none() && askpass::wants_password(&prompt.text) {
                drop(ssh);
                return Err(Error::new("the login wants a password").hint(
                    "run fabprov in a terminal, which asks for it once, or set FABPROV_SSH_PASSWORD",
                ));
            }
            prompt.answer(&answer.unwrap_or_default()).await;
        }
        has_answered.store(true, Ordering::Relaxed);
        Ok(Pipes { carrier: Some(Box::new(Running(Mutex::new(ssh)))), ..pipes })
    }

    async fn answer(&self, prompt: &str) -> Option<String> {
        let host = self.route.host_key_alias.as_ref().unwrap_or(&self.route.host);
        if askpass::wants_password_of(prompt, &self.route.user, host) {
            return self.operator.ssh_password().await;
        }
        // A one-time code is good for one login.
        let lasts = askpass::wants_password(prompt) || prompt.starts_with("Enter passphrase for");
        self.operator.answer_ssh(prompt, lasts).await
    }
}

/// From what ssh printed before it ended.
fn failure(stderr: &str) -> Error {
    let mut lines = stderr.lines().map(str::trim).filter(|line| !line.is_empty());
    let error =
        Error::new(format!("ssh failed: {}", lines.next_back().unwrap_or("it gave no reason")))
            .with_output(lines.collect::<Vec<_>>().join("\n"));
    if stderr.contains("Host key verification failed") {
        error
            .hint("find out why the key is not the known one, then fix known_hosts")
            .of_kind(ErrorKind::HostKey)
    } else if stderr.contains("_exchange_identification") {
        error.hint("check that this is sshd's port, and see its log").of_kind(ErrorKind::Lost)
    } else {
        error.hint("`ssh HOST true` must work, with the settings under [ssh]")
    }
}

struct Running(Mutex<ProcessGroup>);

impl Carrier for Running {
    /// An ssh that exits by itself removes its ControlMaster socket.
    fn hang_up(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let _ = self.0.lock().await.0.wait().await;
        })
    }
}
