//! Puts the agent's health queries, with a deadline.

use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_host::facts::health::reach::{Knock, Knocked, Listening};
use fabprov_host::facts::health::{Query, Readings};
use fabprov_model::bench::{Failure, FailureKind, Outcome};
use fabprov_model::error::ErrorKind;
use fabprov_protocol::request::ReadHealth;

const CALL_DEADLINE: Duration = Duration::from_secs(60);

pub async fn ask<T: TryFrom<Readings>>(
    target: &Target,
    query: Query,
    deadline: Duration,
) -> Outcome<T> {
    let request = ReadHealth { query, deadline };
    let readings = match request.query {
        Query::Machine(_) | Query::KernelLog(()) => {
            target.handle.call_as_root_if_allowed(request).await
        }
        _ => target.handle.call(request).await,
    };
    match readings {
        Ok(readings) => {
            T::try_from(readings).map_err(|_| Failure::failed("the agent gave other readings"))
        }
        Err(error) if error.is(ErrorKind::Stalled) => {
            Err(FailureKind::Hung.because(format!("no answer within {} s", deadline.as_secs())))
        }
        Err(error) => Err(Failure { kind: FailureKind::Unreachable, error }),
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Call {
    Connected,
    Blocked(String),
    /// The port is taken, or a host did not do its part.
    NoListener(String),
}

/// Opens a TCP connection between two hosts. Port 0 is any of the ephemeral range.
pub async fn call(from: &Target, to: &Target, port: u16) -> Call {
    let place = match port {
        0 => format!("an ephemeral TCP port of {}", to.address),
        port => format!("TCP port {port} of {}", to.address),
    };
    let door = match ask(to, Query::Listen(port), CALL_DEADLINE).await {
        Ok(Listening(Ok(door))) => door,
        Ok(Listening(Err(why))) => return Call::NoListener(format!("{place}: {why}")),
        Err(failure) => return Call::NoListener(format!("{place}: {}", failure.error)),
    };
    let knock = Knock { address: to.address.clone(), door };
    let call = match ask(from, Query::Knock(knock), CALL_DEADLINE).await {
        Ok(Knocked(Ok(()))) => return Call::Connected,
        Ok(Knocked(Err(why))) => Call::Blocked(format!("{place}: {why}")),
        Err(failure) => Call::NoListener(format!("{place}: {}", failure.error)),
    };
    // Its own call ends the listener, so that the port is free for whatever runs next.
    let knock = Knock { address: "127.0.0.1".into(), door };
    let _ = ask::<Knocked>(to, Query::Knock(knock), CALL_DEADLINE).await;
    call
}
