//! What an agent keeps between requests, and what one request is answered with.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fabprov_host::system::process::Progress;
use fabprov_model::error::{Context as _, Error, ErrorKind, Result};
use fabprov_protocol::{Answer, Client, HEARTBEAT, Notice, Outbox, Reply, Request};
use tokio::time::timeout;

use crate::jobs::Jobs;
use crate::lock::Locks;
use crate::receipts::Receipts;
use crate::root::RootAgent;
use crate::single_file::SingleFile;
use crate::uploads::Uploads;
use crate::workers::Workers;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Controller,
    /// The login user's agent, which relays to root's.
    Agent,
}

#[derive(Default)]
pub struct Agent {
    pub root: RootAgent,
    pub locks: Locks,
    pub uploads: Uploads,
    pub receipts: Receipts,
    pub workers: Workers,
    pub jobs: Jobs,
    pub looks: SingleFile,
}

#[derive(Clone)]
pub struct Context {
    pub agent: Arc<Agent>,
    pub caller: Caller,
    pub outbox: Outbox,
    pub id: u64,
    /// It has to be passed on to root's agent.
    pub is_for_root: bool,
    pub time_limit: Duration,
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("the agent failed")?
}

/// A thread can't be ended, so one that takes longer is left behind.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let hung = |_| {
        Error::new("it hangs past its timeout, and may still be running")
            .hint("look for a hung mount or disk in the host's `dmesg`")
            .of_kind(ErrorKind::Stalled)
    };
    timeout(limit, work).await.map_err(hung)?
}

impl Context {
    pub fn notify(&self, notice: Notice) {
        let id = self.id;
        let _ = self.outbox.send(&match notice {
            Notice::Line(line) => Answer::Progress { id, line },
            Notice::Waiting => Answer::Waiting { id },
        });
    }

    pub fn progress(&self) -> Progress {
        let (outbox, id) = (self.outbox.clone(), self.id);
        Arc::new(move |line| drop(outbox.send(&Answer::Progress { id, line })))
    }

    /// Stops the call's clock meanwhile, so `turn` must have a deadline of its own.
    pub async fn queue<T>(&self, turn: impl Future<Output = T>) -> T {
        let mut turn = pin!(turn);
        loop {
            if let Ok(turn) = timeout(HEARTBEAT, &mut turn).await {
                return turn;
            }
            self.notify(Notice::Waiting);
        }
    }

    pub async fn relay(&self, request: Request) -> Result<Reply> {
        let root = self.queue(self.agent.root.client()).await?;
        self.send_to(&root, request).await
    }

    /// Sends at once, not when awaited.
    pub fn send_to(
        &self,
        root: &Client,
        request: Request,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        let onward = self.clone();
        root.call(request, false, move |notice| onward.notify(notice))
    }
}
