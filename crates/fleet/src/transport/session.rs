//! One connection to a running agent. Every call on it ends by a deadline.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fabprov_host::facts::Facts;
use fabprov_host::system::process::Progress;
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::{Hello, Ping, ReadFacts};
use fabprov_protocol::{Client, HEARTBEAT, Notice, Reply, Request, Rpc, build_id, connection_lost};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::dialer::{Carrier, Pipes};

/// The agent keeps each request's time limit. This much later, it is the agent that is at fault.
const GRACE: Duration = Duration::from_secs(30);
const SAME_BUILD: &str = "fabprov-agent has to be built from the same source as fabprov: replace the one beside fabprov, or the one that FABPROV_AGENT names";

#[derive(Clone, Default)]
pub struct CallOptions {
    pub as_root: bool,
    /// Gets the lines that come before the answer.
    pub progress: Option<Progress>,
}

/// The agent exits when the last clone is dropped.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    client: Client,
    facts: Arc<Facts>,
    host_key: Option<String>,
    carrier: Option<Box<dyn Carrier>>,
    /// The benchmark workers that were launched on this connection.
    workers: Mutex<HashSet<u64>>,
    _heartbeat: DropGuard,
}

fn start_heartbeat(client: Client) -> DropGuard {
    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        while client.failure().is_none() {
            sleep(HEARTBEAT).await;
            drop(client.call(Ping.into(), false, drop));
        }
    }));
    stop.drop_guard()
}

fn stalled(message: String) -> Error {
    Error::new(message)
        .hint("its work may still be running; look for a hung mount or disk in the host's `dmesg`")
        .of_kind(ErrorKind::Stalled)
}

/// Ends when a call is overdue. An agent that does not even answer a ping is given up as a whole.
async fn overdue(client: &Client, limit: Duration, as_root: bool) -> Error {
    sleep(limit).await;
    let ping = timeout(GRACE, client.call(Ping.into(), as_root, drop));
    if tokio::join!(ping, sleep(GRACE)).0.is_err() {
        let error = stalled("the host has stopped answering".into());
        client.give_up(error.clone());
        return error;
    }
    stalled(format!("the host gave no answer within {}", humantime::format_duration(limit + GRACE)))
}

fn send(
    client: &Client,
    request: Request,
    options: &CallOptions,
) -> impl Future<Output = Result<Reply>> + use<> {
    let (limit, CallOptions { as_root, progress }) = (request.time_limit(), options.clone());
    let (client, still_queued) = (client.clone(), Arc::new(Notify::new()));
    let queued = still_queued.clone();
    let call = client.call(request, as_root, move |notice| match (notice, &progress) {
        (Notice::Waiting, _) => queued.notify_one(),
        (Notice::Line(line), Some(progress)) => progress(line),
        (Notice::Line(_), None) => {}
    });
    async move {
        let mut call = std::pin::pin!(call);
        loop {
            tokio::select! {
                biased;
                reply = &mut call => return reply,
                () = still_queued.notified() => {}
                error = overdue(&client, limit, as_root) => return Err(error),
            }
        }
    }
}

fn check_build(reply: Result<Reply>) -> Result<()> {
    let theirs = match reply.and_then(Hello::answer_in) {
        // Agents from before there was a hello end at a request that they do not know.
        Err(error) if error.is(ErrorKind::Lost) => {
            let message =
                "it ended without a greeting: the link dropped, or it is of another build";
            return Err(Error::new(message).hint(SAME_BUILD).of_kind(ErrorKind::Lost));
        }
        other => other?,
    };
    if theirs == build_id() {
        return Ok(());
    }
    let message = format!("it is of the build {theirs}, and fabprov of {}", build_id());
    Err(Error::new(message).hint(SAME_BUILD).of_kind(ErrorKind::OtherBuild))
}

impl Session {
    /// Greets the agent at the other end, and reads the host's facts, in one round trip.
    pub async fn open(pipes: Pipes) -> Result<Self> {
        let Pipes { output, input, host_key, carrier, .. } = pipes;
        let client = Client::new(output, input);
        let _heartbeat = start_heartbeat(client.clone());
        let hello = send(&client, Hello.into(), &CallOptions::default());
        let facts = send(&client, ReadFacts.into(), &CallOptions::default());
        check_build(hello.await)?;
        let facts = Arc::new(ReadFacts::answer_in(facts.await?)?);
        let workers = Mutex::default();
        Ok(Self(Arc::new(Shared { client, facts, host_key, carrier, workers, _heartbeat })))
    }

    /// As they were when the session began.
    pub(super) fn facts(&self) -> &Arc<Facts> {
        &self.0.facts
    }

    pub(super) fn host_key(&self) -> Option<&str> {
        self.0.host_key.as_deref()
    }

    /// Why no call can succeed any more.
    pub(super) fn failure(&self) -> Option<Error> {
        self.0.client.failure()
    }

    /// Sends at once, not when awaited, so that calls reach the agent in the order they were made.
    pub(super) fn send(
        &self,
        request: Request,
        options: &CallOptions,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        let call = self.check_worker(&request).map(|()| send(&self.0.client, request, options));
        async move { call?.await }
    }

    /// A worker ends with the connection that launched it.
    fn check_worker(&self, request: &Request) -> Result<()> {
        let Request::RunBench(bench) = request else { return Ok(()) };
        let mut workers = self.0.workers.lock();
        if bench.launch.is_some() {
            workers.insert(bench.worker);
        }
        if workers.contains(&bench.worker) { Ok(()) } else { Err(connection_lost()) }
    }

    /// Hangs up without waiting for a host that may never answer.
    pub(super) async fn close(&self) {
        self.0.client.give_up(connection_lost());
        if let Some(carrier) = &self.0.carrier {
            let _ = timeout(Duration::from_secs(1), carrier.hang_up()).await;
        }
    }
}
