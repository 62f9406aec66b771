//! The host's lock, and the journal that it guards.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::protocol::{Holder, Journal};
use crate::system::files::{self, IoContext};
use crate::system::process::Progress;
use crate::system::state_dir;

/// The agent of a run that has just ended needs a moment to notice.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Note {
    holder: Holder,
    /// Its controller is gone, so the lock is free once its running steps end.
    abandoned: bool,
}

#[derive(Default)]
pub struct HostLock {
    held: Mutex<Option<(File, Holder)>>,
    abandoned: AtomicBool,
}

fn write_note(file: &File, holder: &Holder, abandoned: bool) {
    let note = serde_json::to_vec(&Note { holder: holder.clone(), abandoned }).unwrap_or_default();
    // On a full disk the lock still works; only the holder's name is missing.
    let _ = file.write_all_at(&note, 0).and_then(|()| file.set_len(note.len() as u64));
}

impl HostLock {
    pub fn take(&self, wanted_by: &Holder, progress: &Progress) -> Result<()> {
        if self.held.lock().is_some() {
            return Ok(());
        }
        let path = state_dir().join("lock");
        files::create_parents(&path)?;
        let file = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(&path)
            .at("open", &path)?;
        let (mut blocked_since, mut announced) = (Instant::now(), false);
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error).at("lock", &path),
                Err(TryLockError::WouldBlock) => {}
            }
            let note = files::read_json::<Note>(&path);
            let is_ours = |note: &Note| note.holder.run == wanted_by.run;
            match note {
                _ if self.abandoned.load(Ordering::Relaxed) => {
                    return Err(Error::new("the controller is gone"));
                }
                Some(note) if is_ours(&note) && note.holder.host != wanted_by.host => {
                    return Err(Error::new(format!(
                        "this is the same machine as {}",
                        note.holder.host
                    ))
                    .hint("list each machine once in the inventory"));
                }
                Some(note) if note.abandoned || is_ours(&note) => {
                    if !std::mem::replace(&mut announced, true) {
                        progress("waiting for the steps that an earlier connection started".into());
                    }
                    blocked_since = Instant::now();
                }
                _ if blocked_since.elapsed() < GRACE => {}
                note => {
                    let who =
                        note.map_or("its name is not known".into(), |note| note.holder.controller);
                    return Err(Error::new(format!("another run holds this host: {who}")).hint(
                        "wait for it to end; if its link is dead, the host is free within a minute",
                    ));
                }
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        write_note(&file, wanted_by, self.abandoned.load(Ordering::Relaxed));
        *self.held.lock() = Some((file, wanted_by.clone()));
        Ok(())
    }

    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
        if let Some((file, holder)) = &*self.held.lock() {
            write_note(file, holder, true);
        }
    }
}

fn journal_path() -> PathBuf {
    state_dir().join("journal.json")
}

pub fn read_journal() -> Result<Journal> {
    let path = journal_path();
    let Some(json) = files::read(&path)? else { return Ok(Journal::default()) };
    Journal::parse(&json).map_err(|error| {
        error
            .context(format!("cannot read the journal {}", path.display()))
            .hint("it lists the `on_change` tasks that are still owed: run those, then delete it")
    })
}

pub fn write_journal(journal: &Journal) -> Result<()> {
    files::write_json(&journal_path(), journal)
}
