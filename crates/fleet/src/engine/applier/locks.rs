//! The locks of one host's tasks.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use fabprov_host::resources::Lock;
use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct Locks(RefCell<HashMap<Lock, Arc<Mutex<()>>>>);

impl Locks {
    /// In sorted order, so that two tasks never each hold what the other waits for.
    pub async fn take(&self, mut locks: Vec<Lock>) -> Vec<OwnedMutexGuard<()>> {
        locks.sort();
        locks.dedup();
        let mut guards = Vec::new();
        for lock in locks {
            let mutex = self.0.borrow_mut().entry(lock).or_default().clone();
            guards.push(mutex.lock_owned().await);
        }
        guards
    }
}
