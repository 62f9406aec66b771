//! This machine as a host, with no SSH.

use super::link::complete_hcas;
use crate::error::Result;
use crate::facts::Scope;
use crate::protocol::{Reply, Request};
use crate::runs::{HostReport, States};
use crate::transport::{AgentBinary, Session};
use crate::validate::{Settings, Target};

pub async fn local(settings: &Settings) -> Result<(HostReport, Target, States)> {
    let session = Session::local(&AgentBinary::load()?).await?;
    let mut facts = session.facts().clone();
    complete_hcas(&mut facts, None, settings);
    let mut states = States::default();
    let state = match session.call(Request::Snapshot(Scope::default())).await? {
        Reply::Snapshot(snapshot) => Some(states.add(snapshot)),
        other => return Err(other.unexpected()),
    };
    let name = facts.hostname.clone();
    let host = HostReport {
        name: name.clone(),
        before: state.clone(),
        after: state,
        ..HostReport::default()
    };
    Ok((
        host,
        Target {
            name,
            session,
            facts,
            address: "127.0.0.1".into(),
            python: None,
            daemons: Vec::new(),
        },
        states,
    ))
}
