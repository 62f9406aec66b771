//! The `gpu` suite's judgement, over the fake agent. The second of two hosts has each fault.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fabprov_model::bench::gpu::{PeerCopy, Throttle};
use fabprov_model::bench::{AnyAnswer, FailureKind, Outcome};
use fabprov_validate::{Suite, Validation};

use crate::fake::{Fleet, Hooks, expect, faults, usual_host};

fn on_gpu_5(damage: impl Fn(&mut Outcome<AnyAnswer>) + Send + Sync + 'static) -> Validation {
    let (mut fleet, pci) =
        (Fleet::usual(2).with("gpu.burn = '1m'"), usual_host().read.facts.gpus[5].pci.clone());
    fleet.hooks = Hooks::tampering(move |host, gpu, _, outcome| {
        if host == 1 && gpu == pci {
            damage(outcome);
        }
    });
    fleet.validate(&[Suite::Gpu])
}

#[test]
fn each_fault_is_pinned_on_its_gpu() {
    type Damage = fn(&mut Outcome<AnyAnswer>);
    let cases: [(&str, Damage); 14] = [
        ("gpu-memory-slow", when!(Hbm(it) => it[2].stat.median = 2700.0)),
        ("gpu-memory-slow", when!(OpenGpu(it) => it.memory_pins = 4800.0)),
        ("gpu-host-copy-slow", when!(HostCopies(it) => it[1].stat.median = 35.0)),
        ("gpu-host-copy-slow", when!(HostCopies(it) => it[1].typical = Some(30.0))),
        ("gpu-gemm-slow", when!(Gemm(it) => it[0].stat.median = 660.0)),
        ("gpu-gemm-slow", when!(Burn(it) => it.timings[0].stat.median = 400.0)),
        ("wrong-data", when!(Hbm(it) => it[0].faults.count = 1)),
        (
            "gpu-throttled",
            when!(ReadTelemetry(it) => it.throttled.insert(Throttle::HardwareThermal, 1)),
        ),
        ("gpu-pcie-link", when!(ReadTelemetry(it) => it.pcie_width = Some(8))),
        ("gpu-ecc-uncorrected", when!(ReadTelemetry(it) => it.uncorrected_ecc = Some(1))),
        ("gpu-ecc-unread", when!(ReadTelemetry(it) => it.uncorrected_ecc = None)),
        ("gpu-corrected-errors", when!(ReadTelemetry(it) => it.pcie_replays = Some(9))),
        ("unsupported", when!(ReadTelemetry(it) => it.samples = 0)),
        ("busy", |outcome| *outcome = Err(FailureKind::Busy.because("in use"))),
    ];
    for (code, damage) in cases {
        let found = on_gpu_5(damage);
        let mut seen: Vec<_> =
            found.findings.iter().map(|it| format!("{} {}", it.code.id(), it.subject)).collect();
        seen.dedup();
        assert_eq!(seen, [format!("{code} b GPU 5")]);
    }
}

#[test]
fn a_figure_within_its_spread_of_the_floor_is_measured_again() {
    let copying_at = |speeds: [f64; 3]| {
        let tries = Arc::new(AtomicUsize::new(0));
        let (mut fleet, count) = (Fleet::usual(1).with("gpu.tolerance = 0.5"), tries.clone());
        fleet.hooks = Hooks::tampering(move |_, gpu, _, outcome| {
            if let (true, Ok(AnyAnswer::HostCopies(timings))) = (gpu.starts_with("0001"), outcome) {
                (timings[0].stat.median, timings[0].stat.spread) =
                    (speeds[count.fetch_add(1, Ordering::Relaxed)], 0.066);
            }
        });
        (fleet.validate(&[Suite::Gpu]), tries.load(Ordering::Relaxed))
    };
    let (recovered, tries) = copying_at([47.1, 50.2, 49.0]);
    assert_eq!((faults(&recovered).len(), tries), (0, 3));
    // One good try does not outweigh two bad ones.
    let (still_slow, _) = copying_at([47.1, 55.0, 46.5]);
    expect(&still_slow, "Fail: Fail", &["gpu-host-copy-slow a GPU 0"]);
    assert!(
        still_slow.findings[0]
            .evidence
            .ends_with("it misses by only 1.9%, and its 60 samples vary by ±3.3%")
    );
    assert_eq!([copying_at([55.0; 3]).1, copying_at([30.0; 3]).1], [1, 1]);
}

fn with_copies(change: impl Fn(&mut PeerCopy) + Send + Sync + 'static) -> Validation {
    let mut fleet = Fleet::usual(2);
    fleet.hooks = Hooks::tampering(move |host, _, _, outcome| {
        if let (1, Ok(AnyAnswer::PeerCopies(copies))) = (host, outcome) {
            copies.iter_mut().for_each(&change);
        }
    });
    fleet.validate(&[Suite::Gpu])
}

#[test]
fn copies_through_host_memory_do_not_prove_nvlink() {
    let staged = with_copies(|copy| copy.direct = (copy.from, copy.to) != (0, 4));
    expect(&staged, "Incomplete: Pass Incomplete", &["gpu-no-peer-access b"]);
}

#[test]
fn slow_peer_copies_are_pinned_on_the_pair_the_gpu_or_the_host() {
    type IsSlow = fn(&PeerCopy) -> bool;
    let cases: [(IsSlow, &str); 3] = [
        (|copy| (copy.from, copy.to) == (1, 2), "gpu-peer-slow b GPU 1 to b GPU 2"),
        (|copy| copy.from == 3 || copy.to == 3, "gpu-peer-slow b GPU 3"),
        (|_| true, "gpu-peer-slow b"),
    ];
    for (is_slow, finding) in cases {
        let found = with_copies(move |copy| {
            copy.timing.stat.median = if is_slow(copy) { 200.0 } else { 372.0 }
        });
        expect(&found, "Fail: Pass Fail", &[finding]);
    }
}
