//! SSH connections: direct, through a command, or through jump hosts that all hosts share.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fabprov_model::error::{Context, Error, Result};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use russh::client::{self, Handle, Handler};
use russh::keys::{Algorithm, PublicKeyOrCertificate};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::failure::Failure;
use super::known_hosts::{KnownHosts, key_text};
use super::login;
use crate::transport::dialer::ProcessGroup;
use crate::transport::operator::Operator;
use crate::transport::route::{Proxy, Route};

const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVES_MISSED: usize = 6;
/// For an sshd that sheds logins under `MaxStartups`.
const HANDSHAKE_TRIES: u32 = 12;
/// A login that times out while this many others succeed may have been crowded out, and is tried again.
const CROWD: usize = 16;
const CROWDED_TRIES: u32 = 3;
const MAX_JUMPS: usize = 8;

pub struct Verifier {
    known_hosts: Arc<KnownHosts>,
    route: Route,
    verified: Arc<Mutex<Option<String>>>,
}

impl Handler for Verifier {
    type Error = Failure;

    async fn check_server_key(
        &mut self,
        offered: &PublicKeyOrCertificate,
    ) -> Result<bool, Failure> {
        let key = self.known_hosts.verify(&self.route, offered).map_err(Failure::HostKey)?;
        *self.verified.lock() = Some(key_text(&key));
        Ok(true)
    }
}

pub struct Connection {
    pub handle: Handle<Verifier>,
    /// As `type base64`.
    pub host_key: Option<String>,
    _proxy: Option<ProcessGroup>,
}

trait Link: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Link for T {}

#[derive(Default)]
struct Jump {
    open: Option<Arc<Connection>>,
    /// When the last attempt ended, and why. Those who waited for it share its failure.
    failed: Option<(Instant, Failure)>,
}

type SharedJump = Arc<tokio::sync::Mutex<Jump>>;

/// What the logins of all hosts share.
pub struct Client {
    known_hosts: Arc<KnownHosts>,
    jumps: Mutex<HashMap<String, SharedJump>>,
    keys: login::Keys,
    logins: AtomicUsize,
}

impl Client {
    pub fn new(operator: Arc<Operator>) -> Self {
        let (known_hosts, jumps, logins) = Default::default();
        Self { known_hosts, jumps, keys: login::Keys::new(operator), logins }
    }

    /// `through` are the jump hosts that are waiting for this connection.
    pub(super) fn dial<'a>(
        &'a self,
        route: &'a Route,
        through: &'a [&'a str],
        has_answered: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<Connection, Failure>> {
        Box::pin(async move {
            // Outside the timeout, as a jump host may need a passphrase or many tries of its own.
            if let Proxy::Jump(hops) = &route.proxy {
                self.jump(route, hops, through).await?;
            }
            let (mut tries, mut timeouts) = (1, 0);
            loop {
                let earlier_logins = self.logins.load(Ordering::Relaxed);
                let attempt = tokio::time::timeout(
                    route.timeout,
                    self.handshake(route, through, has_answered),
                )
                .await;
                let was_crowded = has_answered.load(Ordering::Relaxed)
                    && self.logins.load(Ordering::Relaxed) - earlier_logins >= CROWD;
                match attempt {
                    Ok(Err(Failure::Dropped(_))) if tries < HANDSHAKE_TRIES => {
                        tokio::time::sleep(Duration::from_millis(fastrand::u64(
                            ..100 << tries.min(5),
                        )))
                        .await;
                        tries += 1;
                    }
                    Ok(Err(Failure::Locked(key))) => self.keys.unlock(&key).await,
                    Ok(result) => return result,
                    Err(_) if was_crowded && timeouts < CROWDED_TRIES => timeouts += 1,
                    Err(_) => {
                        let timeout = humantime::format_duration(route.timeout);
                        return Err(Error::new(format!("no SSH login at {} port {} within {timeout}", route.host, route.port))
                            .hint("check the address and the firewall, or raise `connect_timeout` under [ssh]")
                            .into());
                    }
                }
            }
        })
    }

    async fn handshake(
        &self,
        route: &Route,
        through: &[&str],
        has_answered: &AtomicBool,
    ) -> Result<Connection, Failure> {
        let mut config = client::Config::default();
        config.keepalive_interval = Some(KEEPALIVE);
        config.keepalive_max = KEEPALIVES_MISSED;
        config.inactivity_timeout = Some(KEEPALIVE * 20);
        let known = self.known_hosts.known_types(route).map_err(Failure::HostKey)?;
        let is_known = |offer: &Algorithm| {
            known
                .iter()
                .any(|known| known == offer || known.clone().is_rsa() && offer.clone().is_rsa())
        };
        config.preferred.key.to_mut().sort_by_key(|offer| !is_known(offer));
        if self.known_hosts.has_authority(route).map_err(Failure::HostKey)? {
            config.preferred.host_key_certificates = config.preferred.key.clone();
        }

        let verified = Arc::new(Mutex::new(None));
        let verifier = Verifier {
            known_hosts: self.known_hosts.clone(),
            route: route.clone(),
            verified: verified.clone(),
        };
        let (link, _proxy) = self.open_link(route, through).await?;
        // A command starts whether or not the host is there.
        has_answered.fetch_or(_proxy.is_none(), Ordering::Relaxed);
        let mut handle = client::connect_stream(Arc::new(config), link, verifier).await?;
        has_answered.store(true, Ordering::Relaxed);
        login::log_in(&mut handle, route, &self.keys).await?;
        self.logins.fetch_add(1, Ordering::Relaxed);
        let host_key = verified.lock().take();
        Ok(Connection { handle, host_key, _proxy })
    }

    async fn open_link(
        &self,
        route: &Route,
        through: &[&str],
    ) -> Result<(Box<dyn Link>, Option<ProcessGroup>), Failure> {
        let cannot = |why: String| {
            Error::new(format!("cannot connect to {} port {}: {why}", route.host, route.port))
                .hint("check the host's `address` and `port`, and that it is up")
        };
        Ok(match &route.proxy {
            Proxy::None => {
                let stream = TcpStream::connect((route.host.as_str(), route.port))
                    .await
                    .map_err(|error| cannot(error.to_string()))?;
                stream.set_nodelay(true).context("setting TCP_NODELAY")?;
                (Box::new(stream), None)
            }
            Proxy::Jump(hops) => {
                let jump = self.jump(route, hops, through).await?;
                let channel = jump
                    .handle
                    .channel_open_direct_tcpip(
                        route.host.clone(),
                        route.port.into(),
                        "127.0.0.1",
                        0,
                    )
                    .await;
                let channel = channel
                    .map_err(|error| cannot(format!("the jump host {hops} answers: {error}")))?;
                (Box::new(channel.into_stream()), None)
            }
            Proxy::Command(script) => {
                let mut command = tokio::process::Command::new("sh");
                // Out of the reach of Ctrl-C, after which running steps still need it.
                command
                    .args(["-c", script])
                    .process_group(0)
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped());
                let mut child =
                    command.spawn().map_err(|error| cannot(format!("ProxyCommand: {error}")))?;
                let (stdout, stdin) =
                    child.stdout.take().zip(child.stdin.take()).expect("both are piped");
                (Box::new(tokio::io::join(stdout, stdin)), Some(ProcessGroup(child)))
            }
        })
    }

    async fn jump(
        &self,
        route: &Route,
        hops: &str,
        through: &[&str],
    ) -> Result<Arc<Connection>, Failure> {
        if through.contains(&hops) || through.len() > MAX_JUMPS {
            return Err(Error::new(format!("the jump host {hops} is reached through itself"))
                .hint("exclude it from the `Host` block that sets ProxyJump")
                .into());
        }
        let shared = self.jumps.lock().entry(hops.into()).or_default().clone();
        let asked = Instant::now();
        let mut jump = shared.lock().await;
        if let Some(open) = jump.open.as_ref().filter(|open| !open.handle.is_closed()) {
            return Ok(open.clone());
        }
        if let Some((_, failure)) = jump.failed.as_ref().filter(|(ended, _)| *ended > asked) {
            return Err(failure.clone());
        }
        let failure = match self
            .dial(&route.of_jump(hops).await?, &[through, &[hops]].concat(), &AtomicBool::default())
            .await
        {
            Ok(connection) => return Ok(jump.open.insert(Arc::new(connection)).clone()),
            Err(Failure::HostKey(error)) => Failure::HostKey(error),
            Err(other) => Failure::Other(Error::from(other).context("the jump host")),
        };
        jump.failed = Some((Instant::now(), failure.clone()));
        Err(failure)
    }
}
