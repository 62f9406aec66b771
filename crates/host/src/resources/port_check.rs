//! `port_check`: every host can reach these TCP ports on each of its peers.
//!
//! Nothing listens on a job's ports before the job, so each host listens for the time of the check.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fabprov_model::error::{Context as _, Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::peers::{Firewall, Listening, Socket};
use super::{Context, Diff, Offer, Peer, Resource, Role, Situation};
use crate::system::read_value;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_PORTS: usize = 64;
const PARALLEL_PROBES: usize = 128;
const SHOWN_FAULTS: usize = 8;

/// By task. They outlive a request, because peers connect during later ones.
static LISTENERS: Mutex<BTreeMap<String, Vec<Arc<TcpListener>>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortCheck {
    #[serde(default)]
    ports: Vec<NonZeroU16>,
    /// Also try a port that the kernel picks, as MPI's, NCCL's and NVSHMEM's start-up do.
    #[serde(default)]
    ephemeral: bool,
}

impl Firewall {
    fn detect() -> Self {
        let exists = |path| Path::new(path).exists();
        match read_value("/etc/ufw/ufw.conf") {
            Some(config) if config.lines().any(|line| line == "ENABLED=yes") => Self::Ufw,
            _ if exists("/run/firewalld") => Self::Firewalld,
            _ if exists("/usr/sbin/nft") && !exists("/usr/sbin/iptables") => Self::Nftables,
            _ => Self::Iptables,
        }
    }

    fn rule(self, source: &str, socket: &Socket) -> String {
        let ports = |between: char| {
            socket
                .range
                .map_or(socket.port.to_string(), |(low, high)| format!("{low}{between}{high}"))
        };
        let (family, nft, iptables) = if source.contains(':') {
            ("ipv6", "ip6", "ip6tables")
        } else {
            ("ipv4", "ip", "iptables")
        };
        match self {
            Self::Ufw => format!("ufw allow proto tcp from {source} to any port {}", ports(':')),
            Self::Firewalld => format!(
                "firewall-cmd --add-rich-rule='rule family={family} source address={source} port port={} protocol=tcp accept'",
                ports('-')
            ),
            Self::Nftables => format!(
                "nft insert rule inet filter input {nft} saddr {source} tcp dport {} accept",
                ports('-')
            ),
            Self::Iptables => {
                format!("{iptables} -I INPUT -p tcp -s {source} --dport {} -j ACCEPT", ports(':'))
            }
        }
    }
}

fn listen(address: &str, port: u16, greeting: u64) -> io::Result<Arc<TcpListener>> {
    let listener =
        Arc::new(TcpListener::bind((if address.contains(':') { "::" } else { "0.0.0.0" }, port))?);
    // Every peer connects at once; a short queue would drop some, like a firewall.
    nix::sys::socket::listen(&*listener, nix::sys::socket::Backlog::MAXCONN)?;
    let accepting = listener.clone();
    std::thread::spawn(move || {
        let is_open = |accepted: &io::Result<TcpStream>| {
            !accepted.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput)
        };
        for mut stream in accepting.incoming().take_while(is_open).flatten() {
            let _ = stream.write_all(&greeting.to_be_bytes());
        }
    });
    Ok(listener)
}

/// Shutting a listener down, unlike dropping it, also wakes the thread that waits in `accept`.
fn stop_listening(task: &str) {
    for listener in LISTENERS.lock().remove(task).unwrap_or_default() {
        let _ = listener
            .try_clone()
            .and_then(|socket| TcpStream::from(OwnedFd::from(socket)).shutdown(Shutdown::Both));
    }
}

fn ephemeral_range() -> Option<(u16, u16)> {
    let text = read_value("/proc/sys/net/ipv4/ip_local_port_range")?;
    let (low, high) = text.split_once(char::is_whitespace)?;
    low.parse().ok().zip(high.trim().parse().ok())
}

/// What went wrong, if anything did.
fn probe(peer: &Peer, socket: &Socket) -> Option<String> {
    let address = match (peer.address.as_str(), socket.port)
        .to_socket_addrs()
        .map(|mut found| found.next())
    {
        Ok(Some(address)) => address,
        _ => return Some("the address does not resolve; set `fabric_address`".into()),
    };
    let mut stream = match TcpStream::connect_timeout(&address, PATIENCE) {
        Ok(stream) => stream,
        Err(error) => {
            return Some(match error.kind() {
                ErrorKind::ConnectionRefused if socket.ours => "refused: a firewall rejects it".into(),
                ErrorKind::ConnectionRefused => "refused: a firewall rejects it, or the program on that port listens on another address".into(),
                ErrorKind::TimedOut => format!("dropped: no answer in {} s", PATIENCE.as_secs()),
                _ => format!("unreachable: {error}"),
            });
        }
    };
    let mut greeting = [0; 8];
    let mut is_greeted = || {
        stream
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| stream.read_exact(&mut greeting))
            .is_ok()
            && u64::from_be_bytes(greeting) == peer.offer.listening.greeting
    };
    (socket.ours && !is_greeted())
        .then(|| "answered by something else; check `fabric_address`".into())
}

pub struct Fault {
    peer: Peer,
    socket: Socket,
    what: String,
}

impl Resource for PortCheck {
    type State = Vec<Fault>;

    const ROLE: Role = Role::CrossHost;

    fn check(&self) -> Result<()> {
        match self.ports.len() + usize::from(self.ephemeral) {
            0 => {
                Err(Error::new("there is no port to check")
                    .hint("set `ports`, or `ephemeral = true`"))
            }
            1..=MAX_PORTS => Ok(()),
            _ => Err(Error::new(format!("one task checks at most {MAX_PORTS} ports"))),
        }
    }

    fn offer(&self, Context { situation, .. }: &Context) -> Result<Offer> {
        stop_listening(&situation.task);
        let mut listening = Listening {
            sockets: Vec::new(),
            greeting: fastrand::u64(..),
            firewall: Firewall::detect(),
        };
        let own_address = situation.peers.first().map_or("", |own| &own.address);
        let ports = self.ports.iter().map(|port| port.get()).chain(self.ephemeral.then_some(0));
        for port in ports.filter(|_| situation.applying) {
            listening.sockets.push(match listen(own_address, port, listening.greeting) {
                Ok(listener) => {
                    let bound = listener.local_addr().context("listening")?.port();
                    LISTENERS.lock().entry(situation.task.clone()).or_default().push(listener);
                    Socket {
                        port: bound,
                        range: ephemeral_range().filter(|_| port == 0),
                        ours: true,
                    }
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    Socket { port, range: None, ours: false }
                }
                Err(error) => {
                    return Err(Error::new(format!("cannot listen on port {port}: {error}"))
                        .hint("a port below 1024 needs `become = true`"));
                }
            });
        }
        Ok(Offer { listening, ..Offer::default() })
    }

    fn observe(&self, Context { situation, runner }: &Context) -> Result<Vec<Fault>> {
        let others = situation.peers.iter().filter(|peer| peer.name != situation.host);
        let queue = Mutex::new(
            others
                .flat_map(|peer| {
                    peer.offer.listening.sockets.iter().map(move |socket| (peer, socket))
                })
                .collect::<Vec<_>>(),
        );
        let faults = Mutex::new(Vec::new());
        let next = || queue.lock().pop();
        let probes = queue.lock().len();
        std::thread::scope(|scope| {
            for _ in 0..probes.min(PARALLEL_PROBES) {
                scope.spawn(|| {
                    while let Some((peer, socket)) = next() {
                        let what = if runner.time_left().is_zero() {
                            Some("not tried: the task timed out".into())
                        } else {
                            probe(peer, socket)
                        };
                        faults.lock().extend(what.map(|what| Fault {
                            peer: peer.clone(),
                            socket: socket.clone(),
                            what,
                        }));
                    }
                });
            }
        });
        let mut faults = faults.into_inner();
        faults.sort_by(|a, b| (&a.peer.name, a.socket.port).cmp(&(&b.peer.name, b.socket.port)));
        Ok(faults)
    }

    fn diff(&self, faults: &Vec<Fault>, situation: &Situation) -> Result<Diff> {
        if faults.is_empty() {
            let mut diff = Diff::default();
            diff.skipped = match situation.peers.len() {
                _ if !situation.applying => Some("ports are checked by apply".into()),
                0 | 1 => Some("there is no peer to check against".into()),
                _ => None,
            };
            return Ok(diff);
        }
        let own = &situation.host;
        let source =
            situation.peers.iter().find(|peer| peer.name == *own).map_or("", |peer| &peer.address);
        let describe = |Fault { peer, socket, what }: &Fault| {
            let kind = if socket.range.is_some() { "ephemeral port" } else { "port" };
            format!("{own} → {} ({}) {kind} {}: {what}", peer.name, peer.address, socket.port)
        };
        let mut lines: Vec<_> = faults.iter().take(SHOWN_FAULTS).map(describe).collect();
        lines.extend(
            (faults.len() > SHOWN_FAULTS)
                .then(|| format!("and {} more", faults.len() - SHOWN_FAULTS)),
        );
        let rule = |fault: &Fault| {
            format!(
                "on {}: sudo {}",
                fault.peer.name,
                fault.peer.offer.listening.firewall.rule(source, &fault.socket)
            )
        };
        let rules: Vec<_> = faults.iter().take(SHOWN_FAULTS).map(rule).collect();
        Err(Error::new(lines.join("\n"))
            .hint(format!("allow it in the cloud's firewall, and\n{}", rules.join("\n"))))
    }

    fn confirm(&self, context: &Context) -> Result<()> {
        stop_listening(&context.situation.task);
        Ok(())
    }
}
