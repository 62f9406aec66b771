//! The host's lock and journal.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::protocol::Journal;
use crate::system::files::{self, IoContext};
use crate::system::state_dir;

/// The agent of a run that has just ended needs a moment to notice and exit.
const LOCK_GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Store {
    lock: OnceLock<File>,
}

fn journal_path() -> PathBuf {
    state_dir().join("journal.json")
}

impl Store {
    pub fn hold(&self, controller: &str) -> Result<()> {
        if self.lock.get().is_some() {
            return Ok(());
        }
        let path = state_dir().join("lock");
        files::create_parents(&path)?;
        let mut file = File::options().create(true).append(true).open(&path).at("open", &path)?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error).at("lock", &path),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_GRACE => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(TryLockError::WouldBlock) => {
                    let holder = std::fs::read_to_string(&path).at("read", &path)?;
                    return Err(Error::new(format!("another run holds this host: {holder}"))
                        .hint("wait for it; a run that was killed holds the host until its running steps end"));
                }
            }
        }
        file.set_len(0).and_then(|()| file.write_all(controller.as_bytes())).at("write", &path)?;
        let _ = self.lock.set(file);
        Ok(())
    }

    pub fn read_journal(&self) -> Result<Journal> {
        let path = journal_path();
        let Some(json) = files::read(&path)? else { return Ok(Journal::default()) };
        Journal::parse(&json).map_err(|error| {
            error.context(format!("cannot read the journal {}", path.display())).hint(
                "it lists the `on_change` tasks that are still owed: run those, then delete it",
            )
        })
    }

    pub fn write_journal(&self, journal: &Journal) -> Result<()> {
        files::write_json(&journal_path(), journal)
    }
}
