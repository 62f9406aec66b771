//! How to reach one host: the inventory's settings, with `ssh -G` filling the gaps.
//!
//! OpenSSH itself resolves its config, so `Include`, `Match` and the rest mean what they do there.

use std::path::PathBuf;
use std::time::Duration;

use fabprov_host::system::{home, user_name};
use fabprov_model::error::Result;

use super::ssh_config::Resolved;
use crate::config::{HostKeys, SshSettings};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Route {
    /// As the inventory gives it.
    pub address: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub identity_files: Vec<PathBuf>,
    pub certificate_files: Vec<PathBuf>,
    pub identities_only: bool,
    pub agent_socket: Option<PathBuf>,
    /// New keys go to the first.
    pub known_hosts: Vec<PathBuf>,
    pub host_key_alias: Option<String>,
    pub host_keys: HostKeys,
    pub proxy: Proxy,
    pub timeout: Duration,
    /// The inventory's, which the jump hosts inherit.
    pub settings: SshSettings,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Proxy {
    None,
    /// `[user@]host[:port]`, several with commas between.
    Jump(String),
    Command(String),
}

impl Route {
    pub(super) fn new(address: &str, settings: &SshSettings, config: &Resolved) -> Self {
        let host = config.get("hostname").unwrap_or(address).to_owned();
        let port = config
            .get("port")
            .and_then(|port| port.parse().ok())
            .or(settings.port.map(u16::from))
            .unwrap_or(22);
        let user = config
            .get("user")
            .map(String::from)
            .or(settings.user.clone())
            .unwrap_or_else(user_name);
        let (own_name, home) = (user_name(), home());
        let tokens = [
            ("%h", host.clone()),
            ("%n", address.into()),
            ("%p", port.to_string()),
            ("%r", user.clone()),
            ("%u", own_name),
            ("%d", home.display().to_string()),
        ];
        let expand = |text: &str| {
            let parts = text.split("%%").map(|part| {
                tokens
                    .iter()
                    .fold(part.to_owned(), |part, (token, value)| part.replace(token, value))
            });
            parts.collect::<Vec<_>>().join("%")
        };
        let path = |text: &str| {
            text.strip_prefix("~/")
                .map_or_else(|| expand(text).into(), |rest| home.join(expand(rest)))
        };
        let paths =
            |key| config.all(key).flat_map(str::split_whitespace).map(path).collect::<Vec<_>>();
        let own_known_hosts = settings
            .known_hosts
            .clone()
            .map_or_else(|| paths("userknownhostsfile"), |file| vec![file]);
        let jump =
            settings.jump.as_deref().or(config.get("proxyjump")).filter(|jump| *jump != "none");
        Self {
            identity_files: settings
                .identity_file
                .iter()
                .cloned()
                .chain(config.all("identityfile").map(path))
                .collect(),
            certificate_files: config.all("certificatefile").map(path).collect(),
            identities_only: config.get("identitiesonly") == Some("yes"),
            agent_socket: match config.get("identityagent") {
                None if config.0.contains("\nidentityagent none") => None,
                None | Some("SSH_AUTH_SOCK") => {
                    std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from)
                }
                Some(socket) => socket.strip_prefix('$').map_or_else(
                    || Some(path(socket)),
                    |name| std::env::var_os(name).map(PathBuf::from),
                ),
            },
            known_hosts: [own_known_hosts, paths("globalknownhostsfile")].concat(),
            host_key_alias: config.get("hostkeyalias").map(String::from),
            host_keys: settings.host_keys.unwrap_or(match config.get("stricthostkeychecking") {
                Some("true" | "yes") => HostKeys::Strict,
                _ => HostKeys::AcceptNew,
            }),
            proxy: match (jump, config.get("proxycommand")) {
                (Some(jump), _) => Proxy::Jump(jump.into()),
                (None, Some(command)) => Proxy::Command(expand(command)),
                (None, None) => Proxy::None,
            },
            timeout: (settings.connect_timeout.map(Duration::from))
                .or_else(|| {
                    config
                        .get("connecttimeout")?
                        .parse()
                        .ok()
                        .filter(|seconds| *seconds > 0)
                        .map(Duration::from_secs)
                })
                .unwrap_or(DEFAULT_TIMEOUT),
            settings: settings.clone(),
            address: address.into(),
            host,
            port,
            user,
        }
    }

    /// The route to the last of `hops`, through those before it.
    pub async fn of_jump(&self, hops: &str) -> Result<Self> {
        let (earlier, last) =
            hops.rsplit_once(',').map_or((None, hops), |(earlier, last)| (Some(earlier), last));
        // As a URI, so that ssh takes the user and the port apart.
        let address = format!("ssh://{}", last.trim_start_matches("ssh://"));
        let inherited = SshSettings {
            user: None,
            port: None,
            jump: earlier.map(String::from),
            ..self.settings.clone()
        };
        let mut route = Self::new(&address, &inherited, &Resolved::of(&address, &inherited).await?);
        // The inventory's user serves for a jump host that names none of its own.
        if let Some(user) =
            self.settings.user.clone().filter(|_| !last.contains('@') && route.user == user_name())
        {
            route.user = user;
        }
        Ok(route)
    }

    /// The name that its certificate has to list.
    pub fn certified_as(&self) -> String {
        self.host_key_alias.as_ref().unwrap_or(&self.host).to_ascii_lowercase()
    }

    /// The name under which known_hosts lists it.
    pub fn known_as(&self) -> String {
        match (&self.host_key_alias, self.port) {
            (Some(alias), _) => alias.to_ascii_lowercase(),
            (None, 22) => self.host.to_ascii_lowercase(),
            (None, port) => format!("[{}]:{port}", self.host.to_ascii_lowercase()),
        }
    }
}
