//! This machine as a host, with no SSH.

use fabprov_host::facts::Scope;
use fabprov_model::error::Result;
use fabprov_protocol::{Reply, Request};

use super::link::complete_hcas;
use crate::profiles::Profiles;
use crate::report::HostReport;
use crate::states::States;
use crate::target::Target;
use crate::transport::{AgentBinary, Session};

pub async fn local(profiles: &Profiles) -> Result<(HostReport, Target, States)> {
    let session = Session::local(&AgentBinary::load()?).await?;
    let mut facts = session.facts().clone();
    complete_hcas(&mut facts, None, profiles);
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
