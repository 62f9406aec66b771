//! STAND-IN for fabprov-agent, at the other end of a pipe in memory. It speaks the real protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fabprov_fleet::transport::{Connect, Pipes, Session};
use fabprov_host::facts::health::reach::{Knocked, Listening};
use fabprov_host::facts::health::{Query, Readings, Startup, Traffic};
use fabprov_model::bench::{AnyAnswer, AnyCommand, Outcome};
use fabprov_model::error::{Error, Result};
use fabprov_protocol::{Answer, Call, Outbox, Reply, Request, build_id, incoming};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use tokio::io::DuplexStream;
use tokio::task::JoinSet;

use super::bench::{self, Worker};
use super::jobs;
use super::machine::Host;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Fail,
    Hang,
    /// The connection ends.
    Drop,
}

type Intercept = dyn Fn(usize, &Request) -> Option<Mishap> + Send + Sync;
/// It gets the host, and the PCI address or the port that the worker has opened.
type Tamper = dyn Fn(usize, &str, &AnyCommand, &mut Outcome<AnyAnswer>) + Send + Sync;

#[derive(Clone, Default)]
pub struct Hooks {
    pub intercept: Option<Arc<Intercept>>,
    pub tamper: Option<Arc<Tamper>>,
    /// This host's jobs give half the usual speed.
    pub slow_host: Option<usize>,
    /// This host listens on no fixed port.
    pub port_taken_on: Option<usize>,
}

impl Hooks {
    pub fn tampering(
        tamper: impl Fn(usize, &str, &AnyCommand, &mut Outcome<AnyAnswer>) + Send + Sync + 'static,
    ) -> Self {
        Self { tamper: Some(Arc::new(tamper)), ..Self::default() }
    }
}

/// The ranks that have joined a group, each with its host.
type Members = BTreeSet<(usize, usize)>;

/// What all the hosts share.
pub struct World {
    pub hosts: Vec<Host>,
    pub hooks: Hooks,
    /// By the id of each NCCL group.
    pub groups: Mutex<BTreeMap<Vec<u8>, Members>>,
    /// What each host's rails have sent.
    pub sent: Mutex<Vec<u64>>,
}

impl World {
    pub fn new(hosts: Vec<Host>, hooks: Hooks) -> Self {
        Self { sent: Mutex::new(vec![1; hosts.len()]), hosts, hooks, groups: Mutex::default() }
    }
}

/// The way to one host.
pub struct Socket(pub Arc<World>, pub usize);

impl Connect for Socket {
    fn connect(&self) -> BoxFuture<'_, Result<Session>> {
        let (ours, theirs) = tokio::io::duplex(1 << 20);
        tokio::spawn(serve(self.0.clone(), self.1, theirs));
        let (output, input) = tokio::io::split(ours);
        Box::pin(Session::open(Pipes::new(output, input)))
    }
}

type Workers = Arc<Mutex<BTreeMap<u64, Worker>>>;

async fn serve(world: Arc<World>, host: usize, stream: DuplexStream) {
    let (reader, writer) = tokio::io::split(stream);
    let (mut calls, outbox) = (incoming::<Call>(reader), Outbox::spawn(writer).0);
    // As with the real agent, the work and the workers end with the connection.
    let (mut running, workers) = (JoinSet::new(), Workers::default());
    while let Some(Ok(Call { id, request, .. })) = calls.next().await {
        let (world, outbox, workers) = (world.clone(), outbox.clone(), workers.clone());
        match world.hooks.intercept.as_ref().and_then(|intercept| intercept(host, &request)) {
            Some(Mishap::Drop) => return,
            Some(Mishap::Hang) => {}
            Some(Mishap::Fail) => {
                outbox.send(&Answer::Done { id, result: Err(Error::new("it failed")) }).unwrap()
            }
            None => drop(running.spawn(async move {
                let print =
                    |line: &str| outbox.send(&Answer::Progress { id, line: line.into() }).unwrap();
                let reply = answer(&world, host, &workers, request, print).await;
                outbox.send(&Answer::Done { id, result: Ok(Box::new(reply)) }).unwrap();
            })),
        }
        while let Some(ended) = running.try_join_next() {
            ended.unwrap();
        }
    }
}

async fn answer(
    world: &World,
    host: usize,
    workers: &Workers,
    request: Request,
    print: impl Fn(&str),
) -> Reply {
    match request {
        Request::Hello(_) => Reply::Hello(build_id()),
        Request::Ping(_) => Reply::Ping(()),
        Request::ReadFacts(_) => Reply::ReadFacts(world.hosts[host].read.facts.clone()),
        Request::ReadUsers(_) => Reply::ReadUsers(Vec::new()),
        Request::ReadHealth(request) => Reply::ReadHealth(health(world, host, request.query)),
        Request::RunBench(request) => {
            let launched = request.launch.map(Worker::new);
            let worker = launched.or_else(|| workers.lock().unwrap().remove(&request.worker));
            let mut worker = worker.expect("a worker's first command carries its launch");
            let mut outcome =
                bench::run(world, host, &mut worker, &request.command, request.deadline).await;
            if let Some(tamper) = &world.hooks.tamper {
                tamper(host, &worker.opened, &request.command, &mut outcome);
            }
            workers.lock().unwrap().insert(request.worker, worker);
            Reply::RunBench(outcome)
        }
        Request::StopWorker(request) => {
            workers.lock().unwrap().remove(&request.0);
            Reply::StopWorker(())
        }
        Request::RunJob(request) => Reply::RunJob(jobs::run(world, host, &request.0, print)),
        Request::StopJob(_) => Reply::StopJob(()),
        other => panic!("no suite asks for {other:?}"),
    }
}

fn health(world: &World, host: usize, query: Query) -> Readings {
    let read = &world.hosts[host].read;
    match query {
        Query::Machine(_) => Readings::Machine(read.machine.clone().unwrap().into()),
        Query::Login(_) => Readings::Login(read.login.clone().unwrap().into()),
        Query::Startup(_) => {
            Readings::Startup(Startup { time_left: Default::default(), pending: Vec::new() }.into())
        }
        Query::KernelLog(()) => {
            Readings::KernelLog(read.machine.clone().unwrap().kernel_log.into())
        }
        Query::Traffic(()) => {
            let sent = world.sent.lock().unwrap()[host];
            Readings::Traffic(
                Traffic(read.facts.layout.rails().map(|it| (it.port.clone(), sent)).collect())
                    .into(),
            )
        }
        Query::Listen(1..) if world.hooks.port_taken_on == Some(host) => {
            Readings::Listen(Listening(Err("Address already in use".into())).into())
        }
        Query::Listen(port) => {
            let door =
                serde_json::from_value(serde_json::json!({"port": port.max(1024), "token": 7}));
            Readings::Listen(Listening(Ok(door.unwrap())).into())
        }
        Query::Knock(_) => Readings::Knock(Knocked(Ok(())).into()),
    }
}
