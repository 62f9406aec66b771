//! The locks that let one run at a time change a host.
//!
//! The host's lock is the name of an abstract socket: any account can take it, it needs no
//! writable disk, and it is free the moment its agent dies. A lock file guards each journal besides,
//! as root's agent may outlive the one that started it.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fabprov_host::system::files::IoContext;
use fabprov_host::system::process::{Progress, is_stopped};
use fabprov_host::system::{files, state_dir};
use fabprov_model::error::{Context, Error, Result};
use fabprov_protocol::{HEARTBEAT, Holder};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::journal::ROOT_STATE;

const SOCKET: &str = "fabprov/lock";
const FILE: &str = "lock";
/// The agent of a run that has just ended needs a moment to notice.
const GRACE: Duration = Duration::from_secs(3);
const NOTE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_NOTE_BYTES: u64 = 4096;

/// What a holder tells those who find the lock taken.
#[derive(Serialize, Deserialize)]
struct Note {
    holder: Holder,
    /// Its controller is gone, so the lock is free once its running steps end.
    abandoned: bool,
    pid: Option<i32>,
}

/// As much as is known of whoever has a lock.
#[derive(Default)]
struct Rival {
    note: Option<Note>,
    pid: Option<i32>,
}

/// Both locks are held until the agent exits.
#[derive(Default)]
pub struct Locks {
    has_host: AtomicBool,
    file: Mutex<Option<(File, Holder)>>,
    abandoned: Arc<AtomicBool>,
}

fn note(holder: &Holder, abandoned: &AtomicBool) -> Vec<u8> {
    let (abandoned, pid) = (abandoned.load(Ordering::Relaxed), std::process::id().cast_signed());
    serde_json::to_vec(&Note { holder: holder.clone(), abandoned, pid: Some(pid) })
        .unwrap_or_default()
}

impl Rival {
    fn at_socket(address: &SocketAddr) -> Self {
        let Ok(stream) = UnixStream::connect_addr(address) else { return Self::default() };
        let pid = getsockopt(&stream, PeerCredentials).ok().map(|peer| peer.pid());
        let mut json = Vec::new();
        if !pid.is_some_and(is_stopped) && stream.set_read_timeout(Some(NOTE_TIMEOUT)).is_ok() {
            let _ = stream.take(MAX_NOTE_BYTES).read_to_end(&mut json);
        }
        Self { note: serde_json::from_slice(&json).ok(), pid }
    }

    fn in_file(path: &Path) -> Self {
        let note = files::read_json::<Note>(path);
        Self { pid: note.as_ref().and_then(|note| note.pid), note }
    }

    /// Its agent, or root's agent that it waits for, if one of them is stopped.
    fn stopped_agent(&self) -> Option<i32> {
        let of_root = Self::in_file(&Path::new(ROOT_STATE).join(FILE)).pid;
        self.pid.into_iter().chain(of_root).find(|pid| is_stopped(*pid))
    }

    fn refusal(&self) -> Error {
        if let Some(pid) = self.stopped_agent() {
            return Error::new(format!(
                "another run holds this host, and its agent (pid {pid}) is stopped"
            ))
            .hint(format!(
                "on the host, `kill -CONT {pid}` lets it finish, and `kill -KILL {pid}` ends it"
            ));
        }
        let who =
            self.note.as_ref().map_or("its name is not known", |note| &note.holder.controller);
        let agent = self.pid.map_or("its agent".into(), |pid| format!("process {pid}"));
        Error::new(format!("another run holds this host: {who}")).hint(format!(
            "wait for it to end; a dead link is given up after a minute, and if the host stays held after that, end {agent} there"
        ))
    }
}

impl Locks {
    pub fn take_host(&self, holder: &Holder, progress: &Progress) -> Result<()> {
        if self.has_host.load(Ordering::Relaxed) {
            return Ok(());
        }
        let address = SocketAddr::from_abstract_name(SOCKET).context("naming the host's lock")?;
        let listener = self.wait(holder, progress, || match UnixListener::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                Ok(Err(Rival::at_socket(&address)))
            }
            bound => bound.map(Ok).context("cannot take the host's lock"),
        })?;
        self.has_host.store(true, Ordering::Relaxed);
        let (holder, abandoned) = (holder.clone(), self.abandoned.clone());
        std::thread::spawn(move || {
            for mut asker in listener.incoming().flatten() {
                let _ = asker.write_all(&note(&holder, &abandoned));
            }
        });
        Ok(())
    }

    /// Of this account's journal.
    pub fn take_journal(&self, holder: &Holder, progress: &Progress) -> Result<()> {
        if self.file.lock().is_some() {
            return Ok(());
        }
        let path = state_dir().join(FILE);
        files::create_parents(&path)?;
        let file = File::options().create(true).write(true).truncate(false).open(&path);
        let file = file.at("open", &path)?;
        self.wait(holder, progress, || match file.try_lock() {
            Ok(()) => Ok(Ok(())),
            Err(TryLockError::WouldBlock) => Ok(Err(Rival::in_file(&path))),
            Err(TryLockError::Error(error)) => Err(error).at("lock", &path),
        })?;
        *self.file.lock() = Some((file, holder.clone()));
        self.write_note();
        Ok(())
    }

    /// Waits for a rival that is only finishing its steps, and refuses any other.
    fn wait<T>(
        &self,
        wanted_by: &Holder,
        progress: &Progress,
        attempt: impl Fn() -> Result<Result<T, Rival>>,
    ) -> Result<T> {
        let (mut blocked_since, mut announced) = (Instant::now(), None::<Instant>);
        loop {
            let rival = match attempt()? {
                Ok(lock) => return Ok(lock),
                Err(rival) => rival,
            };
            self.check_wanted()?;
            if let Some(Note { holder, abandoned, .. }) = &rival.note {
                let is_ours = holder.run == wanted_by.run;
                if is_ours && holder.host != wanted_by.host {
                    return Err(Error::new(format!("this is the same machine as {}", holder.host))
                        .hint("list each machine once in the inventory"));
                }
                if (is_ours || *abandoned) && rival.stopped_agent().is_none() {
                    if announced.is_none_or(|time| time.elapsed() > HEARTBEAT) {
                        announced = Some(Instant::now());
                        progress("waiting for the steps that an earlier connection started".into());
                    }
                    blocked_since = Instant::now();
                }
            }
            if blocked_since.elapsed() > GRACE {
                return Err(rival.refusal());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// An error once nobody is waiting for the host any more.
    pub fn check_wanted(&self) -> Result<()> {
        if self.abandoned.load(Ordering::Relaxed) {
            return Err(Error::new("the controller is gone"));
        }
        Ok(())
    }

    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
        self.write_note();
    }

    fn write_note(&self) {
        if let Some((file, holder)) = &*self.file.lock() {
            let note = note(holder, &self.abandoned);
            // On a full disk the lock still works; only the holder's name is missing.
            let _ = file.write_all_at(&note, 0).and_then(|()| file.set_len(note.len() as u64));
        }
    }
}
