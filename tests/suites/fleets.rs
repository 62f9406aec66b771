//! Every suite from end to end, on made-up fleets of eight-GPU hosts.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use fabprov::runs::readings;
use fabprov_host::facts::health::Query;
use fabprov_model::bench::gpu::{DriverStatus, FabricStatus};
use fabprov_model::bench::{AnyAnswer, AnyCommand, FailureKind};
use fabprov_model::metric::Metric;
use fabprov_protocol::Request;
use fabprov_validate::{Suite, Verdict, judge};

use crate::fake::{Fleet, Hooks, Machine, Mishap, expect};
use crate::health::deepep::installed_software;

/// `None` if the test should skip.
pub fn with_deepep(mut fleet: Fleet) -> Option<Fleet> {
    let (software, params) = installed_software()?;
    for host in &mut fleet.hosts {
        host.read.login.as_mut().unwrap().software = software.clone();
        host.read.facts.nvidia.params = params.clone();
    }
    Some(fleet)
}

#[test]
fn a_healthy_fleet_passes_every_suite_and_its_stored_readings_are_judged_alike() {
    let Some(fleet) = with_deepep(Fleet::usual(3).with("gpu.burn = '10m'\nrdma.all_pairs = true"))
    else {
        return;
    };
    let taken = fleet.measure(Suite::ALL);
    let found = judge(&taken, &fleet.settings).conclude();
    expect(&found, "Pass: Pass Pass Pass", &[]);
    let passed = |suite: &str, check: &str| {
        let row = found.coverage.iter().find(|row| (&*row.suite, &*row.check) == (suite, check));
        row.filter(|row| row.reason.is_none()).map(|row| row.subjects)
    };
    assert_eq!([passed("rdma", "gpu-memory"), passed("gpu", "burn")], [Some(24); 2]);
    assert_eq!([passed("nccl", "ring_all_reduce"), passed("deepep", "internode")], [Some(3); 2]);

    let stored = readings::unpack(&readings::pack(&taken).unwrap()).unwrap();
    let again = judge(&stored, &fleet.settings).conclude();
    assert_eq!((again.coverage, again.findings), (found.coverage, found.findings));
}

#[test]
fn a_job_s_figure_is_compared_only_with_that_of_the_same_hosts() {
    let found = Fleet::usual(3).validate(&[Suite::Nccl, Suite::NcclTests]);
    let figures = fabprov::runs::figures(&found);
    let of_fleet = figures.keys().filter(|key| key.subject == fabprov_validate::Subject::Fleet);
    let hosts: Vec<_> = of_fleet.map(|key| key.settings.hosts.as_deref()).collect();
    assert_eq!(hosts, [Some("a,b,c"); 3]);
}

#[test]
fn a_lone_host_whose_rails_are_not_joined_is_not_blamed() {
    let hooks = Hooks::tampering(|_, _, command, answer| {
        if matches!(command, AnyCommand::Write(_)) {
            *answer = Err(FailureKind::Failed.because("no answer"));
        }
    });
    let found = Fleet { hooks, ..Fleet::usual(1) }.validate(&[Suite::Rdma]);
    assert_eq!(found.verdict, Verdict::Incomplete, "{:#?}", found.findings);
}

/// A request that carries no reading: a heartbeat, the look at whether the host has just booted, and
/// the end of a worker or a job.
fn is_housekeeping(request: &Request) -> bool {
    match request {
        Request::ReadHealth(read) => matches!(read.query, Query::Startup(_)),
        Request::ReadUsers(_) | Request::RunBench(_) | Request::RunJob(_) => false,
        _ => true,
    }
}

/// The `k`th request meets the mishap, and so does each repeat of it: a read that works at its second
/// try has been read.
fn at_request(k: usize, mishap: Mishap, count: Arc<AtomicUsize>) -> Hooks {
    let struck = Mutex::new(None);
    let intercept = move |host: usize, request: &Request| {
        if is_housekeeping(request) {
            return None;
        }
        let mut struck = struck.lock().unwrap();
        let is_due = count.fetch_add(1, Ordering::Relaxed) == k;
        // A worker's command is never sent again.
        if let Request::RunBench(_) = request {
            return is_due.then_some(mishap);
        }
        let this = Some((host, format!("{request:?}")));
        if is_due {
            struck.clone_from(&this);
        }
        (*struck == this).then_some(mishap)
    };
    Hooks { intercept: Some(Arc::new(intercept)), ..Hooks::default() }
}

fn no_mishap_passes(mut fleet: Fleet, suite: Suite, mishaps: impl Fn() -> Vec<Mishap>) {
    let count = Arc::new(AtomicUsize::new(0));
    fleet.hooks = at_request(usize::MAX, Mishap::Fail, count.clone());
    expect(&fleet.validate(&[suite]), "Pass: Pass Pass", &[]);
    let requests = count.load(Ordering::Relaxed);
    assert!(requests > 0);
    for k in 0..requests {
        for mishap in mishaps() {
            fleet.hooks = at_request(k, mishap, Arc::default());
            assert_ne!(
                fleet.validate(&[suite]).verdict,
                Verdict::Pass,
                "{suite:?}: {mishap:?} at request {k}"
            );
        }
    }
    println!("{suite:?}: {requests} requests");
}

const MISHAPS: [Mishap; 3] = [Mishap::Fail, Mishap::Hang, Mishap::Drop];

#[test]
fn whichever_request_fails_hangs_or_drops_the_run_ends_and_does_not_pass() {
    let Some(fleet) = with_deepep(Fleet::usual(2)) else { return };
    for suite in [Suite::Health, Suite::NcclTests, Suite::Deepep] {
        no_mishap_passes(fleet.clone(), suite, || MISHAPS.into());
    }
}

/// These make hundreds of requests, so each meets one mishap, chosen by a seed, on hosts of two GPUs.
#[test]
fn whichever_benchmark_request_fails_hangs_or_drops_the_run_ends_and_does_not_pass() {
    let machine = Machine::build("vm-with-a-shipped-file");
    let mut host = machine.read_without(&Vec::from_iter(machine.parts.iter().skip(4)));
    (host.read.facts.cloud, host.read.facts.nvswitches) = (None, 0);
    let fleet = Fleet::of(vec![host; 2]).with("gpu.burn = '1m'\nnccl.max_bytes = '1G'");
    let random = Mutex::new(fastrand::Rng::with_seed(13));
    for suite in [Suite::Gpu, Suite::Rdma, Suite::Nccl] {
        no_mishap_passes(fleet.clone(), suite, || vec![MISHAPS[random.lock().unwrap().usize(..3)]]);
    }
}

#[test]
fn a_slow_host_is_named_by_each_test_between_hosts() {
    let Some(mut fleet) = with_deepep(Fleet::usual(4)) else { return };
    fleet.hooks.slow_host = Some(1);
    let verdicts = "Fail: Incomplete Fail Incomplete Incomplete";
    expect(
        &fleet.validate(&[Suite::NcclTests]),
        verdicts,
        &["nccl-node-slow b", "nccl-slow all hosts"],
    );
    expect(&fleet.validate(&[Suite::Nccl]), "Fail: Fail Fail Fail Fail", &["nccl-slow all hosts"]);

    let found = fleet.validate(&[Suite::Deepep]);
    assert_eq!(crate::fake::verdicts(&found), "Fail: Pass Fail Pass Pass");
    assert_eq!(crate::fake::faults(&found)[0], "deepep-bad-host b");
}

#[test]
fn wrong_data_between_nodes_fails_although_the_job_was_cut_short() {
    let mut fleet = Fleet::usual(2);
    let joined = AtomicUsize::new(0);
    fleet.hooks =
        Hooks::tampering(move |host, _, command, outcome| match (command, &mut *outcome) {
            (AnyCommand::Join(join), _) => joined.store(join.ranks, Ordering::Relaxed),
            _ if host == 0 || joined.load(Ordering::Relaxed) < 16 => {}
            (AnyCommand::Collective(it), Ok(AnyAnswer::Collective(timed))) if it.bytes < 4096 => {
                timed.faults.count = 1
            }
            (AnyCommand::Collective(_), _) => {
                *outcome = Err(FailureKind::Busy.because("out of memory"))
            }
            _ => {}
        });
    let found = fleet.validate(&[Suite::Nccl]);
    assert_eq!((found.verdict, found.findings[0].code.id()), (Verdict::Fail, "wrong-data"));
}

#[test]
fn hosts_of_two_nvlink_domains_are_held_to_the_floor_between_domains() {
    let host = Machine::build("grace-blackwell").read();
    let mut other_rack = host.clone();
    let Ok(DriverStatus::Working { gpus, .. }) = &mut other_rack.read.nvml else { unreachable!() };
    gpus.iter_mut()
        .flatten()
        .for_each(|gpu| gpu.fabric = Some(FabricStatus::Ready(Some("rack2.1".into()))));
    for (peer, metric) in
        [(host.clone(), Metric::PairAllReduce), (other_rack, Metric::CrossDomainAllReduce)]
    {
        let found = Fleet::of(vec![host.clone(), peer]).validate(&[Suite::Nccl]);
        expect(&found, "Pass: Pass Pass", &[]);
        assert!(found.measurements.iter().any(|it| it.metric == metric && it.floor.is_some()));
    }
}

#[test]
fn every_test_gets_the_host_s_own_nccl_settings_and_all_its_rails() {
    let mut host = Machine::build("two-ports-a-gpu").read();
    host.read
        .facts
        .nccl
        .extend([("NCCL_IB_TC".into(), "41".into()), ("NCCL_IB_GID_INDEX".into(), "1".into())]);
    let Some(mut fleet) = with_deepep(Fleet::of(vec![host; 2])) else { return };
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    fleet.hooks.intercept = Some(Arc::new(move |_, request| {
        sink.lock().unwrap().push(format!("{request:?}"));
        None
    }));
    let rails = Vec::from_iter((0..16).map(|rail| format!("mlx5_{rail}"))).join(",");
    for (suite, parts) in [
        (Suite::Rdma, ["gid_index: Some(1)".to_owned(), "traffic_class: 41".into()]),
        (Suite::Nccl, [format!("\"={rails}\""), "\"NCCL_IB_TC\": \"41\"".into()]),
        (Suite::Deepep, [format!("\"={rails}\""), "\"NCCL_IB_TC\": \"41\"".into()]),
        (Suite::NcclTests, [format!("NCCL_IB_HCA=={rails}"), "NCCL_IB_TC=41".into()]),
    ] {
        fleet.measure(&[suite]);
        let requests = std::mem::take(&mut *seen.lock().unwrap());
        assert!(requests.iter().any(|it| parts.iter().all(|part| it.contains(part))), "{suite:?}");
    }
}

#[test]
fn readings_of_format_1_are_judged_again() {
    const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suites/readings-1.json.gz");
    let Some(mut fleet) = with_deepep(Fleet::usual(2)) else { return };
    if std::env::var_os("WRITE_FIXTURE").is_some() {
        fleet.hosts[1].read.facts.ports[3].rate_gbps = Some(200.0);
        fleet
            .hosts
            .iter_mut()
            .for_each(|it| it.read.login.as_mut().unwrap().software.library_path = None);
        std::fs::write(FIXTURE, readings::pack(&fleet.measure(Suite::ALL)).unwrap()).unwrap();
    }
    let found =
        judge(&readings::unpack(&std::fs::read(FIXTURE).unwrap()).unwrap(), &fleet.settings)
            .conclude();
    assert_eq!(found.suites, Suite::ALL);
    expect(&found, "Fail: Pass Fail", &["rdma-link-rate b mlx5_3"]);
}
