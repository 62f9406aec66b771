//! Messages between the controller and the agent: JSON in length-prefixed frames.
//!
//! Both ends are always the same build, which [`request::Hello`] checks, so nothing here is
//! versioned except the [`Journal`].

mod client;
mod frames;
mod job;
mod journal;
mod messages;
mod policy;
pub mod request;

pub use client::{Client, Notice, connection_lost};
pub use frames::{Outbox, incoming, raw_frames};
pub use job::{Ending, Job, JobEnd};
pub use journal::{Debt, Journal, Journals, Origin};
pub use messages::{Answer, Call, Reply, Request, Rpc};
pub use policy::{HEARTBEAT, Resend};
pub use request::{Holder, Ticket};

/// The release, and a hash of the sources of all that crosses the wire.
pub fn build_id() -> String {
    let (model, host) = (fabprov_model::SOURCE_HASH, fabprov_host::SOURCE_HASH);
    format!("{}+{model}{host}{}", env!("CARGO_PKG_VERSION"), env!("SOURCE_HASH"))
}
