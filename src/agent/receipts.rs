//! The answers to changes, kept for a controller that lost its link before it heard them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::error::Result;
use crate::resources::Converged;
use crate::system::files::{self, Attributes, Mode};
use crate::system::state_dir;

type ByTicket = BTreeMap<String, Result<Converged>>;

#[derive(Default)]
pub struct Receipts(Mutex<ByTicket>);

fn path() -> PathBuf {
    state_dir().join("receipts.json")
}

impl Receipts {
    /// Takes over those of the agent before this one.
    pub fn load(&self) {
        if let Some(earlier) = files::read_json::<ByTicket>(&path()) {
            self.0.lock().extend(earlier);
            let _ = files::remove(&path());
        }
    }

    pub fn find(&self, ticket: &str) -> Option<Result<Converged>> {
        self.0.lock().get(ticket).cloned()
    }

    pub fn add(&self, ticket: String, answer: Result<Converged>) {
        self.0.lock().insert(ticket, answer);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// If this fails, the steps are only assessed again. Diffs may hold secrets, hence the mode.
    pub fn save(&self) {
        let receipts = self.0.lock();
        if let (false, Ok(json)) = (receipts.is_empty(), serde_json::to_vec(&*receipts)) {
            let _ = files::replace(
                &path(),
                &json,
                &Attributes { mode: Some(Mode(0o600)), owner: None },
            );
        }
    }
}
