//! Hosts may share a home. They take turns at what is in it, so the first does the work and the
//! rest find it done.

use std::fs::File;

use nix::unistd::Uid;

use crate::resources::{Lock, Step};
use crate::system::{self, files, sha256};

/// Held until the files are dropped. A home that can't be written or locked needs no turns.
pub fn take_turn(step: &Step) -> Vec<File> {
    let home = system::home();
    let mut locks = step.spec.resource().needed_locks(&home);
    locks.retain(|lock| match lock {
        Lock::Path(path) | Lock::Python(Some(path)) => path.starts_with(&home),
        Lock::Python(None) => !Uid::effective().is_root(),
        Lock::Packages | Lock::ModuleOptions => false,
    });
    locks.sort();
    locks.dedup();
    let take = |lock: &Lock| {
        let path = home.join(".local/state/fabprov/turns").join(sha256(format!("{lock:?}")));
        files::create_parents(&path).ok()?;
        let file = File::options().create(true).append(true).open(path).ok()?;
        file.lock().ok().map(|()| file)
    };
    locks.iter().filter_map(take).collect()
}
