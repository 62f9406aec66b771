//! A running agent, and the way to talk to it.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use fabprov_host::facts::Facts;
use fabprov_model::error::{Context, Result};
use fabprov_protocol::{Client, HEARTBEAT, Job, JobEnd, Reply, Request};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::AgentBinary;
use super::connector::Connection;

/// The agent keeps a job's deadline. This much later, it is the host that has stopped answering.
const JOB_GRACE: Duration = Duration::from_secs(30);

/// The agent exits when the last clone is dropped.
#[derive(Clone)]
pub struct Session {
    client: Client,
    facts: Arc<Facts>,
    connection: Option<Arc<Connection>>,
    _heartbeat: Arc<DropGuard>,
}

fn start_heartbeat(client: Client) -> DropGuard {
    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            drop(client.call(Request::Ping, false, drop));
        }
    }));
    stop.drop_guard()
}

impl Session {
    pub(super) async fn open(client: Client, connection: Option<Connection>) -> Result<Self> {
        match client.call(Request::Facts, false, drop).await? {
            Reply::Facts(facts) => {
                let _heartbeat = Arc::new(start_heartbeat(client.clone()));
                Ok(Self {
                    client,
                    facts: facts.into(),
                    connection: connection.map(Arc::new),
                    _heartbeat,
                })
            }
            other => Err(other.unexpected()),
        }
    }

    /// An agent on this machine, with no SSH.
    pub async fn local(agent: &AgentBinary) -> Result<Self> {
        let path = agent.for_this_machine()?;
        let mut command = tokio::process::Command::new(path);
        // Out of the reach of Ctrl-C, which the controller handles.
        command.arg("serve").process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = command.spawn().with_context(|| format!("cannot run {}", path.display()))?;
        let (stdout, stdin) = child.stdout.zip(child.stdin).expect("both are piped");
        Self::open(Client::new(stdout, stdin), None).await
    }

    /// As they were when the session began.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The key that was verified, as `type base64`.
    pub fn host_key(&self) -> Option<&str> {
        self.connection.as_ref()?.host_key.as_deref()
    }

    /// Whether one is a clone of the other.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.facts, &other.facts)
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// As the login user.
    pub async fn call(&self, request: Request) -> Result<Reply> {
        self.client.call(request, false, drop).await
    }

    /// For reads in which root sees more, but for which sudo is not required.
    pub async fn call_as_root_if_allowed(&self, request: impl Fn() -> Request) -> Result<Reply> {
        match self.client.call(request(), true, drop).await {
            Ok(reply) => Ok(reply),
            Err(_) => self.call(request()).await,
        }
    }

    /// As the login user. An error means that the host was lost.
    pub async fn run_job(
        &self,
        job: Job,
        each_line: impl Fn(String) + Send + 'static,
    ) -> Result<JobEnd> {
        let patience = job.deadline + JOB_GRACE;
        let call = self.client.call(Request::RunJob(Box::new(job)), false, each_line);
        match tokio::time::timeout(patience, call).await.context("the host stopped answering")?? {
            Reply::JobEnded(end) => Ok(end),
            other => Err(other.unexpected()),
        }
    }

    /// Makes that job's [`Self::run_job`] return soon.
    pub fn stop_job(&self, id: u64) {
        drop(self.client.call(Request::StopJob(id), false, drop));
    }

    /// Who is using the host, other than the programs in `ignore`.
    pub async fn users(&self, ignore: &[String]) -> Result<Vec<String>> {
        match self.call_as_root_if_allowed(|| Request::Busy { ignore: ignore.to_vec() }).await? {
            Reply::Busy(users) => Ok(users),
            other => Err(other.unexpected()),
        }
    }

    /// Hangs up without waiting for a host that may never answer.
    pub async fn close(&self) {
        if let Some(connection) = &self.connection {
            let goodbye = connection.handle.disconnect(russh::Disconnect::ByApplication, "", "en");
            let _ = tokio::time::timeout(Duration::from_secs(1), goodbye).await;
        }
    }
}
