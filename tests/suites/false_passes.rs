//! Runs in which nothing fails and something was not proved. None may pass unseen.

use fabprov_host::facts::rails::Source;
use fabprov_model::bench::gpu::DriverStatus;
use fabprov_model::bench::{AnyAnswer, AnyCommand, FailureKind};
use fabprov_validate::{CheckResult, Code, Suite, Validation, Verdict, Waiver, judge};

use crate::fake::{Fleet, Hooks, Host, Machine, expect, faults, usual_host};
use crate::fleets::with_deepep;

/// The result of a check that has only one, and its reason.
#[track_caller]
fn result<'a>(found: &'a Validation, check: &str) -> (CheckResult, &'a str) {
    let rows: Vec<_> = found.coverage.iter().filter(|row| row.check == check).collect();
    assert_eq!(rows.len(), 1, "{rows:#?}");
    (rows[0].result, rows[0].reason.as_deref().unwrap_or_default())
}

fn each_gpu(host: &mut Host, change: impl Fn(&mut fabprov_model::bench::gpu::GpuStatus)) {
    let Ok(DriverStatus::Working { gpus, .. }) = &mut host.read.nvml else { unreachable!() };
    gpus.iter_mut().flatten().for_each(change);
}

fn unknown_model() -> Host {
    let mut host = usual_host();
    host.read.facts.gpus.iter_mut().for_each(|gpu| (gpu.device_id, gpu.model) = (0x2399, None));
    host
}

/// The first GPUs of a flat VM, with their rails.
fn slice(gpus: usize) -> Host {
    let machine = Machine::build("vm-with-a-shipped-file");
    let mut host = machine.read_without(&Vec::from_iter(machine.parts.iter().skip(2 * gpus)));
    (host.read.facts.cloud, host.read.facts.nvswitches) = (None, 0);
    host
}

#[test]
fn accepting_why_the_gpus_were_not_read_does_not_pass_them() {
    type Damage = fn(&mut Host);
    let cases: [(&str, Damage); 3] = [
        ("driver-not-loaded", |host| host.read.facts.nvidia.driver = None),
        ("driver-mismatch", |host| host.read.nvml = Ok(DriverStatus::Mismatched)),
        ("bench-hung", |host| host.read.nvml = Err(FailureKind::Hung.because("no result"))),
    ];
    for (code, damage) in cases {
        let mut fleet = Fleet::usual(1).with(&format!("health.accept = ['{code}']"));
        damage(&mut fleet.hosts[0]);
        let found = fleet.validate(&[Suite::Health]);
        expect(&found, "Incomplete: Incomplete", &[]);
        assert_eq!(result(&found, "gpu-status").0, CheckResult::NotRun);
    }
}

#[test]
fn a_floor_or_a_flag_that_was_never_applied_is_no_pass() {
    let mut no_gpus = usual_host();
    no_gpus.read.facts.gpus.clear();
    for (hosts, suite, floor) in [
        (vec![usual_host(); 2], Suite::Nccl, "fleet_all_reduce"),
        (vec![usual_host()], Suite::Nccl, "ring_all_reduce"),
        (vec![slice(1)], Suite::Gpu, "peer_copy"),
        (vec![no_gpus; 2], Suite::Rdma, "rdma_write_gpu"),
        (vec![usual_host(); 3], Suite::NcclTests, "pair_all_reduce"),
    ] {
        let fleet = Fleet::of(hosts);
        assert_eq!(fleet.validate(&[suite]).verdict, Verdict::Pass, "{floor}");
        let found = fleet.with(&format!("{}.floors.{floor} = 1", suite.name())).validate(&[suite]);
        assert_eq!(
            (found.verdict, faults(&found)),
            (Verdict::Incomplete, vec!["floor-unused all hosts".into()])
        );
    }
    let applied = Fleet::usual(2).with("nccl.floors.pair_all_reduce = 1").validate(&[Suite::Nccl]);
    assert_eq!(result(&applied, "floors.pair_all_reduce").0, CheckResult::Pass);
    let alone = Fleet::usual(1).with("rdma.all_pairs = true").validate(&[Suite::Rdma]);
    assert_eq!(
        (alone.verdict, result(&alone, "all-pairs").0),
        (Verdict::Incomplete, CheckResult::NotRun)
    );
}

#[test]
fn hosts_that_only_agree_with_each_other_have_no_proven_speed() {
    let fleet = Fleet::of(vec![unknown_model(); 3]);
    let found = fleet.validate(&[Suite::Gpu]);
    assert_eq!(
        (found.verdict, result(&found, "gemm")),
        (Verdict::Incomplete, (CheckResult::NotRun, "no-floor"))
    );
    assert_eq!(result(&found, "hbm_copy").0, CheckResult::Pass);
    assert_eq!(result(&fleet.validate(&[Suite::Nccl]), "node_all_reduce").0, CheckResult::NotRun);
}

#[test]
fn sizes_too_small_for_a_floor_are_not_judged() {
    let found = Fleet::usual(3).with("nccl.max_bytes = '512M'").validate(&[Suite::Nccl]);
    assert_eq!(
        (found.verdict, result(&found, "all_reduce").0),
        (Verdict::Incomplete, CheckResult::NotRun)
    );
    assert!(found.findings[0].evidence.contains("floors start at 1 GiB"));

    let mut fleet = Fleet::usual(1);
    fleet.hooks = Hooks::tampering(|_, _, _, outcome| {
        if let Ok(AnyAnswer::OpenRank(opened)) = outcome {
            opened.free_bytes = 2 << 30;
        }
    });
    expect(&fleet.validate(&[Suite::Nccl]), "Incomplete: Incomplete", &["no-floor a"]);
}

#[test]
fn one_host_says_that_it_crossed_no_link() {
    for (suite, check) in [(Suite::Nccl, "all_reduce"), (Suite::NcclTests, "network")] {
        let found = Fleet::usual(1).validate(&[suite]);
        assert_eq!(
            (found.verdict, result(&found, check).0),
            (Verdict::Pass, CheckResult::NotApplicable)
        );
        assert!(fabprov::ui::findings::render(&found).contains("no link between nodes was tested"));
    }
    expect(
        &Fleet::of(vec![slice(1)]).validate(&[Suite::Nccl]),
        "Incomplete: Incomplete",
        &["nccl-one-gpu a"],
    );
}

#[test]
fn gpu_memory_is_not_proven_from_host_memory() {
    let mut no_gpus = slice(1);
    no_gpus.read.facts.gpus.clear();
    let found = Fleet::of(vec![slice(1), no_gpus.clone()]).validate(&[Suite::Rdma]);
    expect(&found, "Incomplete: Incomplete Pass", &["rdma-no-peer a mlx5_0"]);
    // Where there is a peer with a GPU, it is found.
    let found =
        Fleet::of(vec![slice(1), slice(1), no_gpus.clone(), no_gpus]).validate(&[Suite::Rdma]);
    expect(&found, "Pass: Pass Pass Pass Pass", &[]);
}

#[test]
fn unread_counters_a_short_log_and_an_untested_port_are_incomplete() {
    let mut fleet = Fleet::usual(2);
    fleet.hosts[1].read.machine.as_mut().unwrap().links.get_mut("mlx5_2").unwrap().errors.clear();
    for suite in [Suite::Health, Suite::Rdma] {
        expect(
            &fleet.validate(&[suite]),
            "Incomplete: Pass Incomplete",
            &["rdma-counters-unread b mlx5_2"],
        );
    }
    // A virtual function never has them.
    let found = Fleet::of(vec![slice(2); 2]).validate(&[Suite::Rdma]);
    assert_eq!(
        (found.verdict, result(&found, "counters").0),
        (Verdict::Pass, CheckResult::NotApplicable)
    );

    let mut fleet = Fleet::usual(1);
    fleet.hosts[0].read.machine.as_mut().unwrap().kernel_log.as_mut().unwrap().begins =
        Some(90_000.0);
    expect(&fleet.validate(&[Suite::Health]), "Incomplete: Incomplete", &["kernel-log-short a"]);
    expect(&fleet.with("health.xid_window = '1h'").validate(&[Suite::Health]), "Pass: Pass", &[]);

    let machine = Machine::build("second-ports-uncabled");
    machine.node.port("mlx5_1", "link_layer", "Ethernet");
    let mut host = machine.read_with("mlx5_1", "state", "4: ACTIVE");
    host.read.facts.hcas_source = Some(Source::Inventory);
    let found = Fleet::of(vec![host; 2]).validate(&[Suite::Rdma]);
    expect(
        &found,
        "Incomplete: Incomplete Incomplete",
        &["rdma-port-skipped a mlx5_1", "rdma-port-skipped b mlx5_1"],
    );
}

#[test]
fn a_rendezvous_port_that_was_not_tried_is_incomplete() {
    let Some(mut fleet) = with_deepep(Fleet::usual(2)) else { return };
    assert_eq!(result(&fleet.validate(&[Suite::Health]), "rendezvous").0, CheckResult::Pass);
    fleet.hooks.port_taken_on = Some(1);
    expect(
        &fleet.validate(&[Suite::Health]),
        "Incomplete: Pass Incomplete",
        &["health-unknown a to b"],
    );
    fleet.hooks.port_taken_on = None;
    each_gpu(&mut fleet.hosts[0], |gpu| gpu.processes = vec![4711]);
    expect(&fleet.validate(&[Suite::Health]), "Incomplete: Incomplete Pass", &["busy a"]);
}

#[test]
fn with_no_profile_a_fault_that_all_hosts_share_is_no_pass() {
    let mut host = unknown_model();
    each_gpu(&mut host, |gpu| gpu.nvlinks.active = 0);
    let found = Fleet::of(vec![host; 3]).validate(&[Suite::Health]);
    assert_eq!(found.verdict, Verdict::Incomplete);
    assert_eq!(
        [result(&found, "nvlink"), result(&found, "gpu-count")],
        [(CheckResult::NotRun, "no-profile"); 2]
    );
}

#[test]
fn what_health_leaves_out_is_listed_and_an_arm_host_is_not_taken_for_grace() {
    let mut lone = slice(1);
    (lone.read.facts.ports, lone.read.facts.layout) = Default::default();
    lone.read.machine.as_mut().unwrap().infiniband_controllers.clear();
    let found = Fleet::of(vec![lone]).validate(&[Suite::Health]);
    assert_eq!(
        (found.verdict, result(&found, "rail-count").0),
        (Verdict::Pass, CheckResult::NotApplicable)
    );

    let grace =
        Fleet::of(vec![Machine::build("grace-blackwell").read()]).validate(&[Suite::Health]);
    assert!(
        matches!(result(&grace, "isolation"), (CheckResult::NotApplicable, why) if why.contains("Grace"))
    );

    let machine = Machine::build("pcie-cards");
    machine.node.pci(&machine.parts[0].pci, "iommu_group/type", "DMA");
    let mut arm = machine.read();
    arm.read.facts.arch = "aarch64".into();
    expect(&Fleet::of(vec![arm]).validate(&[Suite::Health]), "Fail: Fail", &["iommu-on a"]);
}

#[test]
fn a_waiver_covers_its_own_check_on_its_own_hosts() {
    let mut fleet = Fleet::usual(2);
    fleet.hooks = Hooks::tampering(|_, _, _, outcome| {
        if let Ok(AnyAnswer::ReadTelemetry(telemetry)) = outcome {
            telemetry.uncorrected_ecc = None;
        }
    });
    let readings = fleet.measure(&[Suite::Gpu]);
    let hosts = Some(["a".to_owned()].into());
    fleet.settings.waivers = vec![Waiver {
        code: Code::GPU_ECC_UNREAD,
        hosts,
        reason: Some("lab".into()),
        expired: None,
    }];
    let found = judge(&readings, &fleet.settings).conclude();
    assert_eq!(crate::fake::verdicts(&found), "Incomplete: Pass Incomplete");
}

#[test]
fn what_was_seen_before_an_interruption_or_a_lost_host_is_kept() {
    let mut fleet = Fleet::usual(1).with("gpu.burn = '2h'");
    fleet.hooks = Hooks::tampering(|_, gpu, command, outcome| match (command, &mut *outcome) {
        (_, Ok(AnyAnswer::PatternTest(timings))) if gpu.starts_with("0003") => {
            timings[0].faults.count = 1
        }
        (AnyCommand::Burn(_), _) => {
            *outcome = Err(FailureKind::Unreachable.because("the link dropped"))
        }
        _ => {}
    });
    let mut readings = fleet.measure(&[Suite::Gpu]);
    expect(
        &judge(&readings, &fleet.settings).conclude(),
        "Fail: Fail",
        &["host-lost a", "wrong-data a GPU 2"],
    );

    let taken = readings.suites.gpu.as_mut().unwrap();
    taken.readings[0]
        .gpus
        .iter_mut()
        .for_each(|gpu| (gpu.failures, gpu.telemetry) = Default::default());
    taken.was_interrupted = true;
    let found = judge(&readings, &fleet.settings).conclude();
    expect(&found, "Fail: Fail", &["wrong-data a GPU 2", "interrupted all hosts"]);
    assert_eq!(result(&found, "burn"), (CheckResult::NotRun, "interrupted"));
}
