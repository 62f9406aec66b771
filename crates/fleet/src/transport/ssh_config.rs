//! What the user's SSH config says of a host, as `ssh -G` prints it.
//!
//! Each `ssh -G` costs a tenth of a login. So hosts that the config can't tell apart share one answer.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use fabprov_model::error::{Error, Result};
use tokio::process::Command;
use tokio::sync::{Mutex, Semaphore};
use wildmatch::WildMatch;

use crate::config::SshSettings;

const ASKED_AT_ONCE: usize = 16;
const WITHOUT_OPENSSH: &str = "identityfile ~/.ssh/id_ed25519\nidentityfile ~/.ssh/id_ecdsa\n\
                               identityfile ~/.ssh/id_rsa\nuserknownhostsfile ~/.ssh/known_hosts";

/// A lower-case key and its value on each line.
#[derive(Clone)]
pub struct Resolved(pub Arc<str>);

/// An answer that holds for every host that none of the config's `Host` patterns picks out.
struct Common {
    resolved: Resolved,
    patterns: Vec<WildMatch>,
}

/// All that `ssh -G` is told beside the host.
type Arguments = (Option<PathBuf>, Option<String>, Option<NonZeroU16>);

pub struct SshConfig {
    /// `None` where the config may tell any two hosts apart.
    common: Mutex<HashMap<Arguments, Option<Common>>>,
    turns: Semaphore,
}

/// Also gives the files that ssh read, unless there is no ssh.
async fn ask(address: &str, settings: &SshSettings) -> Result<(Resolved, Vec<PathBuf>)> {
    let mut ssh = Command::new("ssh");
    ssh.args(["-G", "-T", "-v"]).stdin(Stdio::null());
    ssh.args(settings.config.iter().flat_map(|path| ["-F".as_ref(), path.as_os_str()]));
    ssh.args(settings.user.iter().map(|user| format!("-l{user}")));
    ssh.args(settings.port.iter().map(|port| format!("-p{port}")));
    let output = match ssh.args(["--", address]).output().await {
        // With no OpenSSH here, there is no config to honour either.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Ok((Resolved(WITHOUT_OPENSSH.into()), Vec::new()));
        }
        other => other.map_err(|error| Error::new(format!("cannot run `ssh -G`: {error}")))?,
    };
    let log = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        let complaint =
            log.lines().filter(|line| !line.starts_with("debug") && !line.starts_with("OpenSSH_"));
        return Err(Error::new(format!(
            "`ssh -G {address}` failed: {}",
            Vec::from_iter(complaint).join("\n")
        ))
        .hint("fix the SSH config that it names"));
    }
    let files =
        log.lines().filter_map(|line| line.strip_prefix("debug1: Reading configuration data "));
    Ok((
        Resolved(String::from_utf8_lossy(&output.stdout).into()),
        files.map(PathBuf::from).collect(),
    ))
}

/// The patterns of its `Host` lines, other than `*`. `None` if anything else may depend on the host.
fn host_patterns(config: &str) -> Option<Vec<WildMatch>> {
    let (mut patterns, mut is_for_all) = (Vec::new(), true);
    for line in config.to_lowercase().lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        match words.next().unwrap_or_default() {
            "host" => {
                let own: Vec<_> = words.collect();
                is_for_all = own.contains(&"*");
                let others = own.into_iter().filter(|word| *word != "*");
                patterns.extend(others.map(|word| WildMatch::new(word.trim_start_matches('!'))));
            }
            "match" | "canonicalizehostname" => return None,
            "hostname" if is_for_all => return None,
            // `Route` fills in the tokens of the first, and never reads the second.
            "proxycommand" | "controlpath" => {}
            _ if is_for_all && line.contains('%') => return None,
            _ => {}
        }
    }
    Some(patterns)
}

impl Common {
    /// From a host that no pattern is meant for.
    async fn find(settings: &SshSettings) -> Option<Self> {
        const NOBODY: &str = "fabprov-any-host.invalid";
        let (resolved, files) = ask(NOBODY, settings).await.ok()?;
        let of_file = |path| host_patterns(&std::fs::read_to_string(path).ok()?);
        let patterns = files.iter().map(of_file).collect::<Option<Vec<_>>>()?.concat();
        let lines = resolved
            .0
            .lines()
            .filter(|line| !line.starts_with("host ") && !line.starts_with("hostname "));
        let common = Self { resolved: Resolved(Vec::from_iter(lines).join("\n").into()), patterns };
        (!files.is_empty() && common.holds_for(NOBODY) && !common.resolved.0.contains(NOBODY))
            .then_some(common)
    }

    fn holds_for(&self, address: &str) -> bool {
        !self.patterns.iter().any(|pattern| pattern.matches(&address.to_lowercase()))
    }
}

impl Default for SshConfig {
    fn default() -> Self {
        Self { common: Mutex::default(), turns: Semaphore::new(ASKED_AT_ONCE) }
    }
}

impl SshConfig {
    pub async fn of(&self, address: &str, settings: &SshSettings) -> Result<Resolved> {
        let mut known = self.common.lock().await;
        let common =
            match known.entry((settings.config.clone(), settings.user.clone(), settings.port)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Common::find(settings).await),
            };
        if let Some(common) = common.as_ref().filter(|common| common.holds_for(address)) {
            return Ok(common.resolved.clone());
        }
        drop(known);
        let _turn = self.turns.acquire().await;
        Resolved::of(address, settings).await
    }
}

impl Resolved {
    pub async fn of(address: &str, settings: &SshSettings) -> Result<Self> {
        Ok(ask(address, settings).await?.0)
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
            .filter(|value| *value != "none")
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_shared_answer_is_what_ssh_says_of_each_host() {
        let folder = tempfile::tempdir().unwrap();
        let (config, included) = (folder.path().join("config"), folder.path().join("included"));
        std::fs::write(&included, "Host c*\n  Port 3").unwrap();
        for text in [
            "User all".to_owned(),
            "Host b.example\n  HostName x.example\nHost *\n  Port 2".into(),
            "Host * !b.example\n  User most".into(),
            "Host=\"*.example\"\n  User quoted".into(),
            "Host *\n  HostName %h.inner.example".into(),
            "UserKnownHostsFile /known/%C".into(),
            "Match host b.example\n  User matched".into(),
            format!("Include {}", included.display()),
        ] {
            std::fs::write(&config, &text).unwrap();
            let (settings, shared) = (
                SshSettings { config: Some(config.clone()), ..Default::default() },
                SshConfig::default(),
            );
            for host in ["a.example", "b.example", "c.example"] {
                let (own, got) = (
                    Resolved::of(host, &settings).await.unwrap(),
                    shared.of(host, &settings).await.unwrap(),
                );
                let read = |it: &Resolved| {
                    ["hostname", "user", "port", "userknownhostsfile"]
                        .map(|key| it.get(key).unwrap_or(host).to_owned())
                };
                assert_eq!(read(&got), read(&own), "{host} in {text}");
            }
        }
    }
}
