//! The request loop.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::{Answer, Call, HEARTBEAT, Outbox, Reply, Request, raw_frames, request};
use futures_util::StreamExt;
use nix::unistd::Uid;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::io::InspectReader;

use crate::answers::answer;
use crate::context::{Agent, Caller, Context};
use crate::look_ahead::LookAhead;

/// After this long without a byte, the link is taken for dead. TCP itself may need hours.
const SILENCE_LIMIT: Duration = Duration::from_secs(6 * HEARTBEAT.as_secs());

pub async fn serve(
    caller: Caller,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin + Send + 'static,
) {
    let agent = Arc::new(Agent::default());
    let (outbox, writing) = Outbox::spawn(output);
    let last_heard = Cell::new(Instant::now());
    let mut frames = raw_frames(InspectReader::new(input, |_| last_heard.set(Instant::now())));
    let mut look_ahead = LookAhead::default();
    let mut running = JoinSet::new();
    loop {
        let frame = match timeout(HEARTBEAT, frames.next()).await {
            Ok(Some(Ok(frame))) => frame,
            Err(_) if caller == Caller::Agent || last_heard.get().elapsed() < SILENCE_LIMIT => {
                continue;
            }
            _ => break,
        };
        let Call { id, as_root, request } = match serde_json::from_slice(&frame) {
            Ok(call) => call,
            Err(why) => {
                let Ok(Header { id }) = serde_json::from_slice(&frame) else { break };
                send_result(&outbox, id, Err(not_understood(&why)));
                continue;
            }
        };
        let context = Context {
            agent: agent.clone(),
            caller,
            outbox: outbox.clone(),
            id,
            is_for_root: as_root && !Uid::effective().is_root(),
            time_limit: request.time_limit(),
        };
        let outbox = outbox.clone();
        if let Request::AssessAfter(request) = request {
            let answering = look_ahead.ask(request, context);
            running.spawn(async move { send_result(&outbox, id, answering.await) });
        } else {
            running.spawn(async move { send_result(&outbox, id, answer(request, &context).await) });
        }
        while running.try_join_next().is_some() {}
    }
    agent.workers.stop_all();
    agent.jobs.stop_all();
    agent.locks.abandon();
    drop(agent.root.running().map(|root| root.call(request::Abandon.into(), false, drop)));
    // Steps that are under way are never cut short, and the host stays locked until they end.
    while running.join_next().await.is_some() {}
    agent.receipts.save();
    drop((agent, outbox));
    let _ = timeout(Duration::from_secs(2), writing).await;
}

/// What can be read of a call from any build.
#[derive(Deserialize)]
struct Header {
    id: u64,
}

fn not_understood(why: &serde_json::Error) -> Error {
    Error::new(format!("the agent does not understand a request: {why}"))
        .hint("reinstall fabprov and fabprov-agent from the same build")
        .of_kind(ErrorKind::OtherBuild)
}

fn send_result(outbox: &Outbox, id: u64, result: Result<Reply>) {
    if let Err(too_long) = outbox.send(&Answer::Done { id, result: result.map(Box::new) }) {
        let _ = outbox.send(&Answer::Done { id, result: Err(too_long) });
    }
}

#[cfg(test)]
mod tests {
    use fabprov_protocol::incoming;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_request_of_another_build_is_refused_and_the_agent_goes_on() {
        let (ours, theirs) = tokio::io::duplex(4096);
        let ((reader, writer), (input, output)) =
            (tokio::io::split(ours), tokio::io::split(theirs));
        let (outbox, _) = Outbox::spawn(writer);
        outbox.send(&json!({"id": 1, "as_root": false, "request": {"Later": 1}})).unwrap();
        outbox.send(&Call { id: 2, as_root: false, request: request::Ping.into() }).unwrap();
        drop(outbox);
        serve(Caller::Controller, input, output).await;
        let answers: Vec<_> = incoming::<Answer>(reader).map(Result::unwrap).collect().await;
        let [Answer::Done { id: 1, result: Err(refusal) }, Answer::Done { id: 2, result: Ok(_) }] =
            &answers[..]
        else {
            panic!("{answers:?}")
        };
        assert!(refusal.is(ErrorKind::OtherBuild), "{refusal}");
    }
}
