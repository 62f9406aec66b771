//! Waits for a host that has just booted. It judges nothing: what is still down at the deadline is
//! for the suites to report.

use std::time::Duration;

use fabprov_fleet::events::{EventKind, Events};
use fabprov_fleet::target::Target;
use fabprov_host::facts::health::{Query, Startup};
use fabprov_host::facts::ports::{LinkLayer, Port, State};
use fabprov_host::facts::rails::Source;
use fabprov_model::bench::gpu::{DriverStatus, FabricStatus, ReadStatus};
use fabprov_protocol::request::ReadFacts;
use tokio::time::{Instant, sleep, timeout};

use crate::registry::Settings;
use crate::remote::probe;
use crate::remote::worker::Worker;
use crate::topology::{Machine, describe};

const TASK: &str = "ready";
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Leaves the target with the facts that the host has when the wait ends.
pub async fn wait(target: &mut Target, settings: &Settings, events: &Events) {
    let within = settings.suites.ready_within.0;
    // The host's own clock ends the wait, unless it keeps rebooting.
    let latest = Instant::now() + within;
    let mut announced = None;
    loop {
        let query = Query::Startup(within);
        let deadline = settings.suites.health.deadline.0;
        let Ok(startup) = probe::ask::<Startup>(target, query, deadline).await else { break };
        if startup.time_left.is_zero() && announced.is_none() {
            break;
        }
        refresh(target, settings, deadline).await;
        if startup.time_left.is_zero() || Instant::now() >= latest {
            break;
        }
        let mut pending = startup.pending;
        let machine = Machine { name: &target.name, facts: &target.facts, profile: None };
        for node in describe(&[machine], settings.wanted()) {
            pending.extend(node.ports().filter(|port| is_coming_up(port)).map(Port::name));
        }
        if pending.is_empty() && is_registering(target, deadline).await {
            pending.push("the NVLink fabric".into());
        }
        if pending.is_empty() {
            break;
        }
        let stage = format!("just booted: waiting for {}", pending.join(", "));
        if announced.as_ref() != Some(&stage) {
            events.emit(&target.name, TASK, EventKind::Started(stage.clone()));
            announced = Some(stage);
        }
        sleep(POLL_INTERVAL.min(startup.time_left)).await;
    }
    if announced.is_some() {
        events.emit(&target.name, TASK, EventKind::Ended(None));
    }
}

async fn refresh(target: &mut Target, settings: &Settings, deadline: Duration) {
    let Ok(Ok(now)) = timeout(deadline, target.handle.call(ReadFacts)).await else {
        return;
    };
    let facts = &mut target.facts;
    (facts.gpus, facts.ports, facts.nvidia) = (now.gpus, now.ports, now.nvidia);
    (facts.modules, facts.layout, facts.idle_adapters) =
        (now.modules, now.layout, now.idle_adapters);
    if facts.hcas_source != Some(Source::Inventory) && !now.hcas.is_empty() {
        (facts.hcas, facts.hcas_source) = (now.hcas, now.hcas_source);
    }
    // The profile is detected by the ports, which may have been absent until now.
    if let Some(profile) = settings.profiles.of(facts)
        && facts.hcas.is_empty()
        && !profile.rails.is_empty()
    {
        (facts.hcas, facts.hcas_source) = (profile.rails.clone(), Some(Source::Profile));
    }
}

/// An InfiniBand port that is switched off stays so. An Ethernet port shows as disabled until its
/// interface has a carrier.
fn is_coming_up(port: &Port) -> bool {
    match port.state {
        State::Init | State::Armed => true,
        State::Down if port.link_layer == LinkLayer::Ethernet => true,
        State::Down => !matches!(port.physical_state.as_deref(), Some("Disabled" | "LinkUp")),
        State::Active | State::Unknown => false,
    }
}

/// Until every GPU has registered with the NVLink fabric, CUDA fails with error 802.
async fn is_registering(target: &Target, deadline: Duration) -> bool {
    let facts = &target.facts;
    if facts.gpus.is_empty() || facts.nvidia.driver.is_none() {
        return false;
    }
    let pci = facts.gpus.iter().map(|gpu| gpu.pci.clone()).collect();
    let Ok(DriverStatus::Working { gpus, .. }) =
        Worker::once(target, ReadStatus { pci }, deadline).await
    else {
        return false;
    };
    gpus.iter()
        .flatten()
        .any(|gpu| matches!(gpu.fabric, Some(FabricStatus::NotStarted | FabricStatus::InProgress)))
}
