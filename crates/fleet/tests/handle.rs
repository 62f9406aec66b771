//! The handle's deadlines and reconnects, on a paused clock, against a STAND-IN for the agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fabprov_fleet::events::Events;
use fabprov_fleet::transport::{Connect, Handle, Operator, Pipes, Session};
use fabprov_host::facts::Facts;
use fabprov_host::resources::{Converged, Diff, Step};
use fabprov_model::bench::gpu::ReadStatus;
use fabprov_model::bench::{Failure, Launch};
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::{Assess, Converge, Ping, RunBench};
use fabprov_protocol::{
    Answer, Call, HEARTBEAT, Holder, Job, Journals, Outbox, Reply, Request, Ticket, build_id,
    incoming,
};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

const MINUTE: Duration = Duration::from_secs(60);

enum Act {
    Answer(Result<Box<Reply>>),
    /// Says that the call is queued for this long, and then never answers it.
    Queue(Duration),
    Ignore,
    HangUp,
}

/// From the number of the connection, counted from 0, and the call. `None` is the usual answer.
type Script = fn(usize, &Call) -> Option<Act>;
/// The name of each request but those of the greeting and the heartbeat, after its connection's number.
type Heard = Arc<Mutex<Vec<String>>>;

struct FakeAgent {
    script: Script,
    connections: AtomicUsize,
    heard: Heard,
}

fn ok(reply: Reply) -> Option<Act> {
    Some(Act::Answer(Ok(Box::new(reply))))
}

fn usual(request: &Request) -> Option<Act> {
    ok(match request {
        Request::Hello(_) => Reply::Hello(build_id()),
        Request::Ping(_) => Reply::Ping(()),
        Request::ReadFacts(_) => Reply::ReadFacts(Facts::default()),
        Request::ReadUsers(_) => Reply::ReadUsers(Vec::new()),
        Request::Hold(_) => Reply::Hold(Journals::default()),
        Request::Converge(_) => Reply::Converge(Converged::Done(Diff::default())),
        Request::RunBench(_) => Reply::RunBench(Err(Failure::failed("it has no GPU"))),
        _ => return None,
    })
}

impl Connect for FakeAgent {
    fn connect(&self) -> BoxFuture<'_, Result<Session>> {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let connection = self.connections.fetch_add(1, Ordering::Relaxed);
        let (script, heard) = (self.script, self.heard.clone());
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(theirs);
            let (mut calls, (outbox, _)) = (incoming::<Call>(reader), Outbox::spawn(writer));
            while let Some(Ok(call)) = calls.next().await {
                let (id, shown) = (call.id, format!("{:?}", call.request));
                let name = shown.split('(').next().unwrap();
                if !["Hello", "ReadFacts", "Ping"].contains(&name) {
                    heard.lock().push(format!("{connection} {name}"));
                }
                match script(connection, &call).or_else(|| usual(&call.request)) {
                    Some(Act::Answer(result)) => outbox.send(&Answer::Done { id, result }).unwrap(),
                    Some(Act::Queue(time)) => drop(tokio::spawn(queue(id, time, outbox.clone()))),
                    Some(Act::HangUp) => return,
                    Some(Act::Ignore) | None => {}
                }
            }
        });
        let (reader, writer) = tokio::io::split(ours);
        Box::pin(Session::open(Pipes::new(reader, writer)))
    }
}

async fn queue(id: u64, time: Duration, outbox: Outbox) {
    for _ in 0..time.as_secs() / HEARTBEAT.as_secs() {
        sleep(HEARTBEAT).await;
        outbox.send(&Answer::Waiting { id }).unwrap();
    }
}

fn handle(script: Script) -> (Handle, Heard) {
    let heard = Heard::default();
    let agent = FakeAgent { script, connections: AtomicUsize::new(0), heard: heard.clone() };
    let operator = Operator::new(Events::default(), |_| Some("sesame".into()));
    (Handle::new("node1", agent, Arc::new(operator)), heard)
}

fn step() -> Step {
    let spec = serde_json::from_value(json!({"reboot": {}})).unwrap();
    Step {
        spec,
        env: Default::default(),
        timeout: MINUTE,
        user: None,
        situation: Default::default(),
    }
}

fn converge() -> Converge {
    Converge { step: step(), may_disrupt: false, ticket: Ticket::default() }
}

fn bench(launch: Option<Launch>) -> RunBench {
    RunBench { worker: 1, launch, command: ReadStatus { pci: Vec::new() }.into(), deadline: MINUTE }
}

fn holder() -> Holder {
    Holder { controller: "test".into(), run: 1, host: "node1".into() }
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.details().kind)
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_answered_ends_although_pings_are() {
    let (handle, _) = handle(|_, call| match call.request {
        Request::Hello(_) | Request::ReadFacts(_) | Request::Ping(_) => None,
        _ => Some(Act::Ignore),
    });
    let began = Instant::now();
    let kinds = tokio::join!(
        async { kind(handle.users(&[]).await) },
        async { kind(handle.hold(holder(), false).await) },
        async { kind(handle.call(converge()).await) },
        async { kind(handle.call(bench(Some(Launch::default()))).await) },
        async { kind(handle.run_job(Job::new(["true"], MINUTE), drop).await) },
    );
    assert_eq!(<[_; 5]>::from(kinds), [Some(ErrorKind::Stalled); 5]);
    assert_eq!(began.elapsed().as_secs(), 150);
    handle.call(Ping).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_step_s_clock_starts_when_its_turn_comes() {
    let (handle, _) = handle(|_, call| call.request.step().map(|_| Act::Queue(60 * MINUTE)));
    let began = Instant::now();
    assert_eq!(kind(handle.call(Assess(step())).await), Some(ErrorKind::Stalled));
    assert_eq!(began.elapsed().as_secs(), 3600 + 60 + 30);
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_answers_no_ping_is_given_up_once() {
    let (handle, _) = handle(|_, call| (call.id > 2).then_some(Act::Ignore));
    assert_eq!(kind(handle.users(&[]).await), Some(ErrorKind::Stalled));
    let given_up = Instant::now();
    assert_eq!(kind(handle.call(Ping).await), Some(ErrorKind::Stalled));
    assert!(given_up.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_read_is_asked_again_after_the_lock_is_taken_again() {
    let (handle, heard) = handle(|connection, call| {
        (connection == 0 && matches!(call.request, Request::ReadUsers(_))).then_some(Act::HangUp)
    });
    handle.hold(holder(), false).await.unwrap();
    handle.users(&[]).await.unwrap();
    assert_eq!(*heard.lock(), ["0 Hold", "0 ReadUsers", "1 Hold", "1 ReadUsers"]);
}

#[tokio::test(start_paused = true)]
async fn a_link_that_always_drops_is_given_up() {
    let (handle, heard) =
        handle(|_, call| matches!(call.request, Request::ReadUsers(_)).then_some(Act::HangUp));
    assert_eq!(kind(handle.users(&[]).await), Some(ErrorKind::Lost));
    assert_eq!(heard.lock().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_job_or_a_worker_is_lost_with_its_connection_and_never_sent_again() {
    let (handle, heard) =
        handle(|_, call| matches!(call.request, Request::RunJob(_)).then_some(Act::HangUp));
    assert_eq!(kind(handle.call(bench(Some(Launch::default()))).await), None);
    assert_eq!(kind(handle.run_job(Job::new(["true"], MINUTE), drop).await), Some(ErrorKind::Lost));
    assert_eq!(kind(handle.call(bench(None)).await), Some(ErrorKind::Lost));
    assert_eq!(kind(handle.call(bench(Some(Launch::default()))).await), None);
    assert_eq!(*heard.lock(), ["0 RunBench", "0 RunJob", "1 RunBench"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_is_rejoined_by_its_ticket_but_not_after_a_reboot() {
    let (same_boot, heard) = handle(|_, call| match &call.request {
        Request::Converge(it) if !it.ticket.was_sent_before => Some(Act::HangUp),
        _ => None,
    });
    same_boot.call(converge()).await.unwrap();
    assert_eq!(*heard.lock(), ["0 Converge", "1 Converge"]);

    let (rebooted, heard) = handle(|connection, call| match call.request {
        Request::ReadFacts(_) => {
            ok(Reply::ReadFacts(Facts { boot_id: connection.to_string(), ..Facts::default() }))
        }
        Request::Converge(_) => Some(Act::HangUp),
        _ => None,
    });
    assert_eq!(kind(rebooted.call(converge()).await), Some(ErrorKind::CutShort));
    assert_eq!(*heard.lock(), ["0 Converge"]);
}

#[tokio::test(start_paused = true)]
async fn a_suite_s_read_gets_the_sudo_password() {
    let (handle, heard) = handle(|_, call| match &call.request {
        Request::ReadUsers(_) if call.id == 3 => {
            Some(Act::Answer(Err(Error::new("sudo asks").of_kind(ErrorKind::NeedsPassword))))
        }
        Request::SudoPassword(password) if password.0 == "sesame" => ok(Reply::SudoPassword(())),
        Request::ReadUsers(_) if call.as_root => ok(Reply::ReadUsers(vec!["seen by root".into()])),
        _ => None,
    });
    assert_eq!(handle.users(&[]).await.unwrap(), ["seen by root"]);
    assert_eq!(*heard.lock(), ["0 ReadUsers", "0 SudoPassword", "0 ReadUsers"]);
}

#[tokio::test(start_paused = true)]
async fn an_agent_of_another_build_is_named_and_asked_nothing() {
    let (newer, heard) = handle(|_, call| match call.request {
        Request::Hello(_) => ok(Reply::Hello("9.9.9+0".into())),
        _ => None,
    });
    let error = newer.users(&[]).await.unwrap_err();
    assert!(error.is(ErrorKind::OtherBuild) && error.to_string().contains("9.9.9+0"), "{error}");
    assert!(heard.lock().is_empty());

    let (older, _) = handle(|_, _| Some(Act::HangUp));
    let error = older.users(&[]).await.unwrap_err();
    assert!(error.to_string().contains("of another build"), "{error}");
}
