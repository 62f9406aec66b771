//! The asking end of a connection to an agent, with any number of calls in flight.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

use super::{Answer, Call, Outbox, Reply, Request, incoming};
use crate::error::{Error, Result};

struct Waiting {
    reply: oneshot::Sender<Result<Reply>>,
    progress: Box<dyn Fn(String) + Send>,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: HashMap<u64, Waiting>,
    closed: Option<Error>,
}

#[derive(Clone)]
pub struct Client {
    outbox: Outbox,
    calls: Arc<Mutex<Calls>>,
}

impl Client {
    pub fn new(
        reader: impl AsyncRead + Unpin + Send + 'static,
        writer: impl AsyncWrite + Unpin + Send + 'static,
    ) -> Self {
        let calls = Arc::new(Mutex::new(Calls::default()));
        tokio::spawn(deliver_answers(reader, calls.clone()));
        Self { outbox: Outbox::spawn(writer).0, calls }
    }

    /// Sends at once, not when awaited, so that calls reach the agent in the order they were made.
    pub fn call<P: Fn(String) + Send + 'static>(
        &self,
        request: Request,
        as_root: bool,
        progress: P,
    ) -> impl Future<Output = Result<Reply>> + use<P> {
        let (reply, answered) = oneshot::channel();
        let mut calls = self.calls.lock();
        calls.last_id += 1;
        let id = calls.last_id;
        let sent = match &calls.closed {
            Some(error) => Err(error.clone()),
            None => self.outbox.send(&Call { id, as_root, request }),
        };
        if sent.is_ok() {
            calls.waiting.insert(id, Waiting { reply, progress: Box::new(progress) });
        }
        async move {
            sent?;
            answered.await.unwrap_or_else(|_| Err(connection_lost()))
        }
    }

    pub fn is_closed(&self) -> bool {
        self.calls.lock().closed.is_some()
    }
}

const LOST: &str = "the connection to the agent was lost";

/// Also true of the loss of root's agent, which the other one reports.
pub fn is_connection_loss(error: &Error) -> bool {
    error.details().message.starts_with(LOST)
}

fn connection_lost() -> Error {
    Error::new(LOST).hint("run the command again: it carries on from the host's own state")
}

async fn deliver_answers(reader: impl AsyncRead + Unpin, calls: Arc<Mutex<Calls>>) {
    let mut answers = incoming::<Answer>(reader);
    let error = loop {
        match answers.next().await {
            Some(Ok(Answer::Progress { id, line })) => {
                if let Some(call) = calls.lock().waiting.get(&id) {
                    (call.progress)(line);
                }
            }
            Some(Ok(Answer::Done { id, result })) => {
                if let Some(call) = calls.lock().waiting.remove(&id) {
                    let _ = call.reply.send(result);
                }
            }
            Some(Err(error)) => break error.context(connection_lost()),
            None => break connection_lost(),
        }
    };
    let mut calls = calls.lock();
    for (_, call) in calls.waiting.drain() {
        let _ = call.reply.send(Err(error.clone()));
    }
    calls.closed = Some(error);
}
