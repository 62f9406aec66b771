//! One host's debts, and the journals on its disk that keep them.

use std::cell::{Ref, RefCell};

use fabprov_model::error::Result;
use fabprov_protocol::Journals;
use fabprov_protocol::request::WriteJournal;
use tokio::sync::Mutex;

use super::debts::Debts;
use crate::transport::{CallOptions, Handle};

pub struct HostJournal {
    handle: Handle,
    debts: RefCell<Debts>,
    /// As the host has them.
    flushed: Mutex<Journals>,
}

impl HostJournal {
    pub fn new(handle: Handle, as_found: Journals, debts: Debts) -> Self {
        Self { handle, debts: debts.into(), flushed: as_found.into() }
    }

    pub fn debts(&self) -> Ref<'_, Debts> {
        self.debts.borrow()
    }

    /// Edits only the controller's copy, which is all that a plan does.
    pub fn note(&self, edit: impl FnOnce(&mut Debts)) {
        edit(&mut self.debts.borrow_mut());
    }

    /// Returns once the host's disk has this edit, and all that was noted before it.
    pub async fn record(&self, edit: impl FnOnce(&mut Debts)) -> Result<()> {
        self.note(edit);
        let mut flushed = self.flushed.lock().await;
        let Journals { login, root } = self.debts().journals();
        // Root's first: a debt that moves there may be in both for a moment, but never in neither.
        if flushed.root != root {
            let as_root = CallOptions { as_root: true, progress: None };
            self.handle.call_with(WriteJournal(root.clone()), &as_root).await?;
            flushed.root = root;
        }
        if let Some(login) = login.filter(|login| flushed.login.as_ref() != Some(login)) {
            self.handle.call(WriteJournal(login.clone())).await?;
            flushed.login = Some(login);
        }
        Ok(())
    }
}
