//! The gpu suite's judgement of made-up readings from eight-GPU nodes.

use fabprov_fleet::profiles::Catalog;
use fabprov_model::bench::FailureKind;
use fabprov_model::bench::gpu::{PeerCopy, Rates, Telemetry, Throttle, Timing};
use fabprov_model::stat::Stat;
use fabprov_validate::gpu::{GpuReadings, HostReadings, judge};
use fabprov_validate::metric::Metric;

fn timing(metric: Metric, median: f64) -> Timing {
    Timing { metric, bytes: 1 << 30, stat: Stat::of([median]).unwrap(), faults: Default::default() }
}

fn healthy_gpu() -> GpuReadings {
    let speeds = [(Metric::HbmCopy, 3080.0), (Metric::HostToDevice, 54.0), (Metric::Gemm, 780.0)];
    let telemetry = Telemetry {
        samples: 50,
        throttled: [(Throttle::PowerCap, 20), (Throttle::HardwareSlowdown, 1)].into(),
        pcie_generation: Some(5),
        pcie_width: Some(16),
        uncorrected_ecc: Some(0),
        ..Telemetry::default()
    };
    GpuReadings {
        rates: Some(Rates { memory_pins: 3352.0, pcie: Some(63.0) }),
        timings: speeds.map(|(metric, speed)| timing(metric, speed)).into(),
        telemetry: Some(telemetry),
        ..GpuReadings::default()
    }
}

/// The findings for two healthy hosts after `damage` to the second.
fn findings(profile: Option<&str>, damage: impl Fn(&mut HostReadings)) -> Vec<String> {
    let catalog = Catalog::load("/nonexistent".as_ref()).unwrap();
    let pairs = (0..8).flat_map(|from| (0..8).map(move |to| (from, to))).filter(|(a, b)| a != b);
    let copy =
        |(from, to)| PeerCopy { from, to, direct: true, timing: timing(Metric::PeerCopy, 370.0) };
    let mut hosts = ["a", "b"].map(|name| HostReadings {
        name,
        profile: profile.map(|name| catalog.get(name).unwrap()),
        gpus: vec![healthy_gpu(); 8],
        peers: Ok(if profile.is_some() { pairs.clone().map(copy).collect() } else { Vec::new() }),
    });
    damage(&mut hosts[1]);
    let found = judge(&hosts, &Default::default()).conclude().findings;
    found.iter().map(|finding| format!("{} {}", finding.code.id(), finding.subject)).collect()
}

#[test]
fn healthy_nodes_raise_nothing() {
    assert!(findings(Some("crusoe-h100"), |_| {}).is_empty());
    assert!(findings(None, |_| {}).is_empty());
}

#[test]
fn each_fault_is_pinned_on_its_gpu() {
    fn sensors(gpu: &mut GpuReadings) -> &mut Telemetry {
        gpu.telemetry.as_mut().unwrap()
    }
    type Damage = fn(&mut GpuReadings);
    let cases: [(&str, Damage); 11] = [
        ("gpu-memory-slow", |gpu| gpu.timings[0].stat.median = 2700.0),
        ("gpu-host-copy-slow", |gpu| gpu.timings[1].stat.median = 35.0),
        ("gpu-gemm-slow", |gpu| gpu.timings[2].stat.median = 680.0),
        ("gpu-gemm-slow", |gpu| gpu.sustained.push(timing(Metric::Gemm, 400.0))),
        ("wrong-data", |gpu| gpu.timings[0].faults.count = 1),
        ("gpu-throttled", |gpu| sensors(gpu).throttled.extend([(Throttle::HardwareThermal, 1)])),
        ("gpu-pcie-link", |gpu| sensors(gpu).pcie_width = Some(8)),
        ("gpu-ecc-uncorrected", |gpu| sensors(gpu).uncorrected_ecc = Some(1)),
        ("gpu-corrected-errors", |gpu| sensors(gpu).pcie_replays = Some(9)),
        ("unsupported", |gpu| sensors(gpu).samples = 0),
        ("busy", |gpu| gpu.failures.push(("opening", FailureKind::Busy.because("in use")))),
    ];
    for (code, damage) in cases {
        assert_eq!(
            findings(Some("h100"), |host| damage(&mut host.gpus[5])),
            [format!("{code} b GPU 5")]
        );
    }
}

#[test]
fn unknown_gpus_are_held_to_their_own_pin_rate() {
    let faster_pins =
        |host: &mut HostReadings| host.gpus[0].rates.as_mut().unwrap().memory_pins = 4800.0;
    assert_eq!(findings(None, faster_pins), ["gpu-memory-slow b GPU 0"]);
}

#[test]
fn a_lost_gpu_fails_its_host() {
    assert_eq!(findings(None, |host| host.gpus.truncate(7)), ["gpu-missing b"]);
    let catalog = Catalog::load("/nonexistent".as_ref()).unwrap();
    let (profile, gpus) = (catalog.get("h100").ok(), vec![healthy_gpu(); 7]);
    let alone = HostReadings { name: "a", profile, gpus, peers: Ok(Vec::new()) };
    assert_eq!(judge(&[alone], &Default::default()).findings[0].code.id(), "gpu-missing");
}

#[test]
fn copies_through_host_memory_are_told() {
    let staged = |host: &mut HostReadings| host.peers.as_mut().unwrap()[3].direct = false;
    assert_eq!(findings(Some("h100"), staged), ["gpu-no-peer-access b"]);
}

#[test]
fn slow_peer_copies_are_pinned_on_the_pair_the_gpu_or_the_host() {
    let slow = |is_slow: fn(&PeerCopy) -> bool| {
        findings(Some("h100"), |host| {
            let copies = host.peers.iter_mut().flatten().filter(|copy| is_slow(copy));
            copies.for_each(|copy| copy.timing.stat.median = 200.0);
        })
    };
    assert_eq!(slow(|copy| (copy.from, copy.to) == (1, 2)), ["gpu-peer-slow b GPU 1 to b GPU 2"]);
    assert_eq!(slow(|copy| copy.from == 3 || copy.to == 3), ["gpu-peer-slow b GPU 3"]);
    assert_eq!(slow(|_| true), ["gpu-peer-slow b"]);
}
