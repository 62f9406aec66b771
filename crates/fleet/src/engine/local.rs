//! This machine as a host, with no SSH.

use std::cell::RefCell;

use fabprov_host::facts::{Facts, Scope};
use fabprov_host::system;
use fabprov_model::error::Result;

use super::link::complete_hcas;
use crate::profiles::Profiles;
use crate::report::HostReport;
use crate::states::States;
use crate::target::Target;
use crate::transport::{Connector, Local};

pub async fn local(
    profiles: &Profiles,
    connector: &Connector,
) -> Result<(HostReport, Target, States)> {
    let handle = connector.through(&system::hostname(), Local::default());
    let states = RefCell::default();
    let state = Some(States::read(&states, &handle, &Scope::default()).await?);
    let mut facts = Facts::clone(&handle.facts());
    complete_hcas(&mut facts, None, profiles);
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
            handle,
            facts,
            address: "127.0.0.1".into(),
            python: None,
            daemons: Vec::new(),
            unit: None,
        },
        states.into_inner(),
    ))
}
