//! Hosts may share a home. They take turns at what is in it, so the first does the work and the
//! rest find it done.

use std::fs::{File, TryLockError};
use std::time::Duration;

use fabprov_host::resources::{Lock, Step};
use fabprov_host::system;
use fabprov_host::system::process::Runner;
use fabprov_host::system::{files, sha256};
use fabprov_model::error::{Error, Result};
use nix::unistd::Uid;

/// Held until the files are dropped. A home that can't be written or locked needs no turns. The
/// wait counts towards the step's timeout.
pub fn take_turn(step: &Step, runner: &Runner) -> Result<Vec<File>> {
    let home = system::home();
    let mut locks = step.spec.resource().needed_locks(&home);
    locks.retain(|lock| match lock {
        Lock::Path(path) | Lock::Python(Some(path)) => path.starts_with(&home),
        Lock::Python(None) => !Uid::effective().is_root(),
        Lock::Packages | Lock::ModuleOptions => false,
    });
    locks.sort();
    locks.dedup();
    let mut turns = Vec::new();
    for lock in locks {
        let path = home.join(".local/state/fabprov/turns").join(sha256(format!("{lock:?}")));
        let _ = files::create_parents(&path);
        let Ok(file) = File::options().create(true).append(true).open(path) else { continue };
        let mut pause = Duration::from_millis(5);
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            if runner.time_left().is_zero() {
                return Err(Error::new(
                    "it timed out waiting for another host that shares this home",
                )
                .hint("see what that host is doing, or raise the task's `timeout`"));
            }
            runner.report("waiting for another host that shares this home");
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(500));
        }
        turns.push(file);
    }
    Ok(turns)
}
