//! Which port gets the blame.

use std::collections::BTreeSet;

use fabprov_model::bench::FailureKind;
use fabprov_model::bench::rdma::{Changes, CounterChange, Latency, Memory};
use fabprov_model::stat::Stat;
use fabprov_validate::rdma::{self, PathReadings, WriteReading};
use fabprov_validate::{Code, Verdict};

use crate::simulated::{End, Fleet, bad_links, nodes, subject};

const HOSTS: usize = 1024;
const RAILS: usize = 8;
const LEAF: usize = 32;

#[test]
fn degraded_ports_among_8192_are_found_in_three_rounds_and_no_good_one_is_blamed() {
    let fleet = Fleet::new(HOSTS, RAILS);
    let hosts = fleet.hosts();
    let nodes = nodes(&hosts);
    let members = rdma::members(&Vec::from_iter(&nodes));
    let (mut planted, mut caught, mut most_rounds) = (0, 0, 0);
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut shares = vec![[1.0; RAILS]; HOSTS];
        let mut bad = BTreeSet::new();
        while bad.len() < HOSTS * RAILS * 5 / 100 * (seed as usize + 1) / 10 {
            let (host, rail) = (random.usize(..HOSTS), random.usize(..RAILS));
            // A third are as hard to see as they may be, and a few are dead.
            shares[host][rail] = (random.f64() * 1.35 - 0.05).clamp(0.0, 0.85);
            bad.insert(subject((host, rail)));
        }
        let outcome =
            fleet.locate(&members, seed, |a, b| f64::min(shares[a.0][a.1], shares[b.0][b.1]));
        for finding in &outcome.validation.findings {
            assert!(bad.contains(&finding.subject), "seed {seed}: {finding:?}");
        }
        planted += bad.len();
        caught += outcome.validation.findings.len();
        most_rounds = most_rounds.max(outcome.rounds);
    }
    println!("found {caught} of {planted} in at most {most_rounds} rounds");
    assert!(caught * 1000 >= planted * 999 && most_rounds <= 3);
}

#[test]
fn a_healthy_fleet_passes_in_one_round_or_two_if_it_is_odd() {
    for (hosts, rounds) in [(2, 1), (3, 2), (8, 1), (HOSTS - 1, 2)] {
        let outcome = Fleet::new(hosts, RAILS).test(1, |_, _| 1.0);
        assert_eq!((outcome.validation.verdict, outcome.rounds), (Verdict::Pass, rounds));
        assert!(outcome.validation.measurements.len() >= hosts * RAILS);
    }
}

#[test]
fn a_slow_rail_is_one_finding_at_any_size() {
    for hosts in [3, 4, 7, 16, HOSTS] {
        for share in [0.0, 0.5, 0.9] {
            let outcome =
                Fleet::new(hosts, RAILS).test(2, |a, _| if a.1 == 3 { share } else { 1.0 });
            assert_eq!(
                outcome.findings(),
                ["rdma-rail-slow rail 3 (mlx5_3)"],
                "{hosts} at {share}"
            );
        }
    }
}

#[test]
fn a_slow_fleet_is_one_finding_with_the_command_that_confirms_it() {
    for hosts in [2, 3, 16, HOSTS] {
        let outcome = Fleet::new(hosts, RAILS).test(3, |_, _| 0.5);
        assert_eq!(outcome.findings(), ["rdma-fleet-slow all hosts"], "{hosts} hosts");
        assert!(outcome.validation.findings[0].fix.contains("ib_write_bw -d mlx5_"));
    }
}

#[test]
fn noise_around_the_floor_picks_no_culprits() {
    let outcome = Fleet::new(HOSTS, RAILS).test(4, |_, _| 0.93);
    assert_eq!(outcome.findings(), ["rdma-fleet-slow all hosts"]);
}

#[test]
fn a_slow_fleet_hides_no_bad_port() {
    let outcome = Fleet::new(64, RAILS).test(5, |a, b| 0.5 * bad_links(&[((7, 3), 0.5)])(a, b));
    assert_eq!(outcome.findings(), ["rdma-port-slow node7 mlx5_3", "rdma-fleet-slow all hosts"]);
}

#[test]
fn a_slow_uplink_is_slow_paths_and_not_bad_ports() {
    let fleet = Fleet::new(HOSTS, RAILS);
    let hosts = fleet.hosts();
    let nodes = nodes(&hosts);
    let members = rdma::members(&Vec::from_iter(&nodes));
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut leaves: Vec<_> = (0..HOSTS).map(|host| host / LEAF).collect();
        if seed % 2 == 1 {
            random.shuffle(&mut leaves);
        }
        let bad = [((random.usize(..HOSTS), 2), 0.2), ((random.usize(..HOSTS), 6), 0.6)];
        // Routing sends every path over the slow uplink, or one in two, or one in three.
        let uplinks = 1 + seed as usize % 3;
        let uplink = |a: End, b: End| {
            let leaves_leaf = a.1 == 2 && (leaves[a.0] == 5) != (leaves[b.0] == 5);
            if leaves_leaf && (a.0 + b.0).is_multiple_of(uplinks) { 0.6 } else { 1.0 }
        };
        let outcome = fleet.locate(&members, seed, |a, b| bad_links(&bad)(a, b).min(uplink(a, b)));
        let findings = &outcome.validation.findings;
        let (paths, ports): (Vec<_>, Vec<_>) =
            findings.iter().partition(|finding| finding.code == Code::RDMA_PATHS_SLOW);
        let blamed: BTreeSet<_> = ports.iter().map(|finding| finding.subject.clone()).collect();
        assert_eq!(
            (paths.len(), blamed),
            (1, bad.map(|(end, _)| subject(end)).into()),
            "seed {seed}"
        );
    }
}

#[test]
fn one_bad_port_is_named_in_every_small_fleet_that_can_tell() {
    let sizes = (1..=9).flat_map(|hosts| [1, 2, 8].map(|rails| (hosts, rails)));
    for (hosts, rails) in sizes.filter(|(hosts, rails)| hosts * rails > 2) {
        for (host, share) in (0..hosts).flat_map(|host| [(host, 0.5), (host, 0.0)]) {
            let outcome = Fleet::new(hosts, rails).test(6, bad_links(&[((host, 0), share)]));
            let code = if share == 0.0 { "rdma-port-dead" } else { "rdma-port-slow" };
            assert_eq!(
                outcome.findings(),
                [format!("{code} node{host} mlx5_0")],
                "{hosts}×{rails}"
            );
        }
    }
}

#[test]
fn no_mix_of_faults_in_a_small_fleet_passes_or_blames_a_good_port() {
    let mut random = fastrand::Rng::with_seed(7);
    for seed in 0..2000 {
        let (hosts, rails) = (random.usize(1..10), random.usize(1..5));
        let mut fault = || {
            ((random.usize(..hosts), random.usize(..rails)), [0.0, 0.4, 0.85][random.usize(..3)])
        };
        let bad: Vec<_> = (0..=seed % 6).map(|_| fault()).collect();
        let mut fleet = Fleet::new(hosts, rails);
        fleet.settings.all_pairs = seed % 5 == 0;
        let isolated =
            |a: End, b: End| if seed % 2 == 0 && hosts > 1 && a.1 != b.1 { 0.0 } else { 1.0 };
        let outcome = fleet.test(seed, |a, b| bad_links(&bad)(a, b) * isolated(a, b));
        assert_ne!(outcome.validation.verdict, Verdict::Pass, "seed {seed}");
        for finding in &outcome.validation.findings {
            let blames = [Code::RDMA_PORT_SLOW, Code::RDMA_PORT_DEAD].contains(&finding.code);
            let guilty = bad.iter().any(|(end, _)| subject(*end) == finding.subject);
            assert!(!blames || guilty, "seed {seed}: {bad:?} gave {finding:?}");
        }
    }
}

#[test]
fn the_finding_gives_the_speed_against_the_line_rate() {
    let outcome = Fleet::new(8, RAILS).test_with(
        8,
        |_, _| 1.0,
        |path| {
            if [path.ends.0, path.ends.1].contains(&(7 * RAILS + 3)) {
                path.writes[1].written.gbps.median = 196.0;
            }
        },
    );
    let text = fabprov::ui::findings::render(&outcome.validation);
    assert!(text.contains("node7 mlx5_3: 196 of 400 Gb/s with node3 mlx5_3 and "), "{text}");
}

#[test]
fn two_hosts_that_cannot_tell_say_so() {
    let either = ["rdma-pair-bad node0 mlx5_0 to node1 mlx5_0"];
    let bad = [((1, 0), 0.5)];
    assert_eq!(Fleet::new(2, 1).test(9, bad_links(&bad)).findings(), either);
    let isolated = |a: End, b: End| if a.1 == b.1 { bad_links(&bad)(a, b) } else { 0.0 };
    assert_eq!(Fleet::new(2, RAILS).test(9, isolated).findings(), either);
}

#[test]
fn loopback_convicts_an_adapter_but_never_proves_a_link() {
    let slow_adapter = |a: End, b: End| if a.0 == 1 || b.0 == 1 { 0.5 } else { 1.0 };
    assert_eq!(Fleet::new(2, 1).test(10, slow_adapter).findings(), ["rdma-port-slow node1 mlx5_0"]);
    assert_eq!(Fleet::new(1, 1).test(10, |_, _| 1.0).findings(), ["rdma-no-peer node0 mlx5_0"]);
}

#[test]
fn all_pairs_finds_a_path_that_one_round_misses() {
    let one_path = |a: End, b: End| if a.0 + b.0 == 1 && a.1 == 0 { 0.5 } else { 1.0 };
    let mut fleet = Fleet::new(16, 2);
    assert!(fleet.test(11, one_path).findings().is_empty());
    fleet.settings.all_pairs = true;
    let outcome = fleet.test(11, one_path);
    assert_eq!(outcome.findings(), ["rdma-paths-slow node0 mlx5_0 to node1 mlx5_0"]);
    assert_eq!(outcome.rounds, 15);
}

#[test]
fn wrong_data_and_high_latency_are_pinned_like_low_speed() {
    let mut fleet = Fleet::new(4, 1);
    fleet.settings = toml::from_str("floors.rdma_latency_p99 = 5").unwrap();
    let with_node2 = |ends: (usize, usize)| ends.0 == 2 || ends.1 == 2;
    let corrupt = fleet.test_with(
        12,
        |_, _| 1.0,
        |path| path.writes[0].faults.count = with_node2(path.ends).into(),
    );
    assert_eq!(corrupt.validation.findings[0].code, Code::WRONG_DATA);
    assert!(corrupt.findings().contains(&"rdma-port-dead node2 mlx5_0".into()));

    let laggy = fleet.test_with(
        12,
        |_, _| 1.0,
        |path| {
            let p99 = if with_node2(path.ends) { 50.0 } else { 3.0 };
            path.latencies.push((Memory::Host, Latency { p50: Stat::of([2.0]).unwrap(), p99 }));
        },
    );
    assert_eq!(laggy.findings(), ["rdma-port-slow node2 mlx5_0"]);
}

#[test]
fn an_end_that_cannot_start_is_reported_and_its_peer_is_tested_with_another() {
    let outcome = Fleet::new(4, 1).test_with(
        13,
        |_, _| 1.0,
        |path| {
            let missing = FailureKind::MissingLibrary.because("no libibverbs");
            path.unusable =
                [path.ends.0, path.ends.1].map(|port| (port == 1).then(|| missing.clone()));
        },
    );
    assert_eq!(outcome.findings(), ["missing-library node1 mlx5_0"]);
    assert_eq!((outcome.validation.verdict, outcome.rounds), (Verdict::Incomplete, 2));
}

#[test]
fn a_fast_link_that_flapped_fails_and_one_without_gpudirect_is_incomplete() {
    let fleet = Fleet::new(2, 1);
    let flapped = fleet.test_with(
        14,
        |_, _| 1.0,
        |path| {
            let changed = vec![CounterChange { name: "link_downed".into(), rise: Some(1) }];
            path.counters[1] = Some(Changes { changed, link_unread: false });
        },
    );
    assert_eq!(flapped.findings(), ["rdma-link-errors node1 mlx5_0"]);
    let host_only = fleet.test_with(
        14,
        |_, _| 1.0,
        |path| {
            path.gpu_memory[0] = Some(Err(FailureKind::Unsupported.because("cannot map it")));
            path.writes.iter_mut().for_each(|write| write.memory = Memory::Host);
        },
    );
    assert_eq!(host_only.findings(), ["rdma-no-gpudirect node0 mlx5_0"]);
}

#[test]
fn a_rail_behind_the_others_fails_although_it_meets_a_low_floor() {
    for hosts in [4, 16, 64] {
        let mut fleet = Fleet::new(hosts, RAILS);
        fleet.settings = toml::from_str("floors.rdma_write_gpu = 100").unwrap();
        let outcome = fleet.test(16, |a, _| if a.1 == 3 { 0.6 } else { 1.0 });
        assert_eq!(outcome.findings(), ["rdma-rail-slow rail 3 (mlx5_3)"], "{hosts} hosts");
    }
}

#[test]
fn a_lone_host_whose_rails_are_kept_apart_is_untested_and_not_broken() {
    let outcome = Fleet::new(1, RAILS).test(17, |a, b| if a == b { 1.0 } else { 0.0 });
    assert_eq!(outcome.validation.verdict, Verdict::Incomplete);
    assert_eq!(outcome.findings().len(), RAILS);
}

/// Adds writes from host memory, at a speed that depends on the sending port.
fn from_host(gbps: impl Fn(usize) -> f64) -> impl Fn(&mut PathReadings) {
    move |path| {
        for write in path.writes.clone() {
            let mut write = WriteReading { memory: Memory::Host, ..write };
            write.written.gbps.median = gbps([path.ends.0, path.ends.1][write.sender]);
            path.writes.push(write);
        }
    }
}

#[test]
fn a_port_that_is_slow_only_from_gpu_memory_is_not_blamed_on_its_cable() {
    let cause = |host_gbps: f64| {
        let slow = bad_links(&[((2, 0), 0.3)]);
        let outcome = Fleet::new(4, 1).test_with(18, slow, from_host(|_| host_gbps));
        assert_eq!(outcome.findings(), ["rdma-port-slow node2 mlx5_0"]);
        outcome.validation.findings[0].cause.clone()
    };
    assert!(cause(380.0).contains("between GPU and adapter, as host memory gives 380 Gb/s"));
    assert!(cause(118.0).contains("cable"));
}

#[test]
fn a_port_that_is_slow_only_from_host_memory_is_a_warning() {
    let slow = from_host(|port| if port == 2 { 90.0 } else { 300.0 });
    let outcome = Fleet::new(4, 1).test_with(19, |_, _| 1.0, slow);
    assert_eq!(outcome.findings(), ["rdma-host-memory-slow node2 mlx5_0"]);
    assert_eq!(outcome.validation.verdict, Verdict::Pass);
}

#[test]
fn against_a_good_host_a_slow_path_is_the_other_end_s_fault() {
    for hosts in [2, 4] {
        let mut fleet = Fleet::new(hosts, 1);
        fleet.settings.against = Some("node0".into());
        assert_eq!(fleet.test(1, bad_links(&[])).findings(), [""; 0]);
        let outcome = fleet.test(1, bad_links(&[((1, 0), 0.5)]));
        assert_eq!(outcome.findings(), ["rdma-port-slow node1 mlx5_0"]);
    }
}
