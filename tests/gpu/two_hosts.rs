//! The `nccl` suite's job across nodes, with the real NCCL. Two agents on one GPU stand for two hosts.

use std::process::Stdio;
use std::sync::Arc;

use fabprov_agent::bench::libraries;
use fabprov_fleet::events::Events;
use fabprov_fleet::profiles::{Catalog, Profiles};
use fabprov_fleet::transport::{Connect, Handle, Operator, Pipes, Session};
use fabprov_model::bench::Library;
use fabprov_model::error::Result;
use fabprov_model::metric::Metric;
use fabprov_validate::{Detail, Settings, Suite, Target, Verdict, judge, measure};
use futures_util::future::BoxFuture;

use super::{first_gpu, skip};

/// NCCL takes processes with different ids for different hosts.
struct Agent(&'static str);

impl Connect for Agent {
    fn connect(&self) -> BoxFuture<'_, Result<Session>> {
        let program = std::env::var("FABPROV_AGENT");
        let program = program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_fabprov-agent"));
        let mut command = tokio::process::Command::new(program);
        command.arg("serve").env("NCCL_HOSTID", self.0).env("NCCL_SOCKET_IFNAME", "lo");
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Box::pin(Session::open(Pipes::new(child.stdout.unwrap(), child.stdin.unwrap())))
    }
}

async fn target(name: &'static str, operator: Arc<Operator>) -> Target {
    let handle = Handle::new(name, Agent(name), operator);
    handle.connect().await.unwrap();
    let (facts, address) = (handle.facts().as_ref().clone(), "127.0.0.1".into());
    Target {
        name: name.into(),
        handle,
        facts,
        address,
        python: None,
        daemons: Vec::new(),
        unit: None,
    }
}

#[test]
fn two_hosts_run_the_job_across_nodes_and_sockets_are_no_pass() {
    let Some((_gpu, _, _turn)) = first_gpu() else { return };
    if libraries::find(Library::Nccl, None).is_none() {
        return skip("no NCCL").unwrap_or_default();
    }
    let profiles =
        Profiles { catalog: Catalog::load("/nonexistent".as_ref()).unwrap(), named: None };
    let suites = toml::from_str("nccl.max_bytes = '16MiB'").unwrap();
    let (settings, events) =
        (Settings { suites, profiles, ..Settings::default() }, Events::default());
    let operator = Arc::new(Operator::new(events.clone(), |_| None));
    let readings = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let targets = [target("a", operator.clone()).await, target("b", operator).await];
        // Forced, as each finds the other on its GPU.
        measure(&targets, &[Suite::Nccl], &settings, true, &events).await
    });
    let found = judge(&readings, &settings).conclude();
    let text = fabprov::ui::findings::render(&found);
    println!("{text}");
    for metric in [Metric::PairAllReduce, Metric::FleetAllToAll, Metric::RingAllReduce] {
        let largest = found.measurements.iter().rfind(|it| it.metric == metric).expect(&text);
        assert_eq!((largest.settings.bytes, largest.settings.ranks), (Some(16 << 20), Some(2)));
        assert!(matches!(largest.detail, Some(Detail::Collective { wrong: 0, .. })), "{text}");
    }
    assert!(found.verdict != Verdict::Pass && text.contains("Socket"), "{text}");
}
