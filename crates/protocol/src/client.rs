//! The asking end of a connection to an agent, with any number of calls in flight.

use std::collections::HashMap;
use std::sync::Arc;

use fabprov_model::error::{Error, ErrorKind, Result};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

use crate::frames::{Outbox, incoming};
use crate::messages::{Answer, Call, Reply, Request};

/// What is heard of a call before its answer.
pub enum Notice {
    Line(String),
    Waiting,
}

struct Waiting {
    reply: oneshot::Sender<Result<Box<Reply>>>,
    listener: Box<dyn Fn(Notice) + Send>,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: HashMap<u64, Waiting>,
    closed: Option<Error>,
}

#[derive(Clone)]
pub struct Client {
    /// Taking it ends the agent's input.
    outbox: Arc<Mutex<Option<Outbox>>>,
    calls: Arc<Mutex<Calls>>,
}

impl Client {
    pub fn new(
        reader: impl AsyncRead + Unpin + Send + 'static,
        writer: impl AsyncWrite + Unpin + Send + 'static,
    ) -> Self {
        let calls = Arc::new(Mutex::new(Calls::default()));
        tokio::spawn(deliver_answers(reader, calls.clone()));
        Self { outbox: Arc::new(Mutex::new(Some(Outbox::spawn(writer).0))), calls }
    }

    /// Sends at once, not when awaited, so that calls reach the agent in the order they were made.
    pub fn call<L: Fn(Notice) + Send + 'static>(
        &self,
        request: Request,
        as_root: bool,
        listener: L,
    ) -> impl Future<Output = Result<Reply>> + use<L> {
        let (reply, answered) = oneshot::channel();
        let mut calls = self.calls.lock();
        calls.last_id += 1;
        let id = calls.last_id;
        let sent = match (&calls.closed, &*self.outbox.lock()) {
            (None, Some(outbox)) => outbox.send(&Call { id, as_root, request }),
            (why, _) => Err(why.clone().unwrap_or_else(connection_lost)),
        };
        if sent.is_ok() {
            calls.waiting.insert(id, Waiting { reply, listener: Box::new(listener) });
        }
        async move {
            sent?;
            answered.await.unwrap_or_else(|_| Err(connection_lost())).map(|reply| *reply)
        }
    }

    /// Why no call can succeed any more.
    pub fn failure(&self) -> Option<Error> {
        self.calls.lock().closed.clone()
    }

    /// Fails every call with this error, those in flight and those to come, and hangs up.
    pub fn give_up(&self, error: Error) {
        self.calls.lock().close(error);
        self.outbox.lock().take();
    }
}

impl Calls {
    fn notify(&self, id: u64, notice: Notice) {
        if let Some(call) = self.waiting.get(&id) {
            (call.listener)(notice);
        }
    }

    fn close(&mut self, error: Error) {
        let error = self.closed.get_or_insert(error);
        for (_, call) in self.waiting.drain() {
            let _ = call.reply.send(Err(error.clone()));
        }
    }
}

/// The loss of root's agent reaches the controller as this too, through the other agent.
pub fn connection_lost() -> Error {
    Error::new("the connection to the agent was lost")
        .hint("run the command again: it carries on from the host's own state")
        .of_kind(ErrorKind::Lost)
}

async fn deliver_answers(reader: impl AsyncRead + Unpin, calls: Arc<Mutex<Calls>>) {
    let mut answers = incoming::<Answer>(reader);
    let error = loop {
        match answers.next().await {
            Some(Ok(Answer::Progress { id, line })) => calls.lock().notify(id, Notice::Line(line)),
            Some(Ok(Answer::Waiting { id })) => calls.lock().notify(id, Notice::Waiting),
            Some(Ok(Answer::Done { id, result })) => {
                if let Some(call) = calls.lock().waiting.remove(&id) {
                    let _ = call.reply.send(result);
                }
            }
            Some(Err(error)) => break error.context(connection_lost()).of_kind(ErrorKind::Lost),
            None => break connection_lost(),
        }
    };
    calls.lock().close(error);
}
