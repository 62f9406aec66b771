//! `--burn` over the fake agent.

use std::sync::Mutex;

use fabprov_host::facts::counters::CounterChange;
use fabprov_model::bench::{AnyAnswer, AnyCommand, FailureKind, Outcome};
use fabprov_validate::{Suite, Validation};
use tokio::time::Instant;

use crate::fake::{Fleet, Hooks, expect, faults};

/// `damage` meets the answers of host b's fourth GPU and fourth port, from the middle of the burn on.
fn soak(hosts: usize, damage: fn(&mut Outcome<AnyAnswer>)) -> Validation {
    let (mut fleet, began) = (Fleet::usual(hosts).with("gpu.burn = '2m'"), Mutex::new(None));
    let gpu = fleet.hosts[1].read.facts.gpus[3].pci.clone();
    fleet.hooks = Hooks::tampering(move |host, opened, command, outcome| {
        let mut began = began.lock().unwrap();
        if let AnyCommand::Burn(_) = command {
            began.get_or_insert_with(Instant::now);
        }
        if host == 1
            && [&gpu, "mlx5_3"].contains(&opened)
            && began.is_some_and(|it| it.elapsed().as_secs() > 55)
        {
            damage(outcome);
        }
    });
    fleet.validate(&[Suite::Gpu, Suite::Rdma])
}

#[test]
fn gpus_and_links_are_soaked_together_and_an_odd_host_has_its_turn() {
    let found = soak(3, |_| {});
    expect(&found, "Pass: Pass Pass Pass", &[]);
    let subjects = |suite| {
        found
            .coverage
            .iter()
            .find(|row| (&*row.suite, &*row.check) == (suite, "burn"))
            .unwrap()
            .subjects
    };
    assert_eq!([subjects("gpu"), subjects("rdma")], [24, 24]);
    for curve in &found.curves {
        assert!((100.0..130.0).contains(&curve.points.last().unwrap().seconds), "{curve:?}");
    }
    assert!(crate::report::page_showing(found).contains("FP8 GEMM <span"));
}

#[test]
fn what_goes_wrong_only_under_lasting_load_is_named() {
    let link_down: fn(&mut Outcome<AnyAnswer>) = when!(ReadCounters(it) => it.changed.push(CounterChange { name: "link_downed".into(), rise: Some(1) }));
    let cases: [(&str, fn(&mut _)); 4] = [
        ("gpu-computes-wrongly b GPU 3", when!(Burn(it) => it.checksums[1].value ^= 1)),
        ("rdma-fades a mlx5_3 to b mlx5_3", when!(Write(it) => it.gbps.median = 250.0)),
        ("wrong-data a mlx5_3 to b mlx5_3", when!(Watch(it) => it.count = 1)),
        ("rdma-link-errors b mlx5_3", link_down),
    ];
    for (expected, damage) in cases {
        assert_eq!(faults(&soak(2, damage)), [expected]);
    }
}

#[test]
fn a_gpu_that_is_always_wrong_in_the_same_way_is_outvoted() {
    let mut fleet = Fleet::usual(1).with("gpu.burn = '30s'");
    let gpu = fleet.hosts[0].read.facts.gpus[6].pci.clone();
    fleet.hooks = Hooks::tampering(move |_, opened, _, outcome| {
        if let (true, Ok(AnyAnswer::Burn(burnt))) = (opened == gpu, outcome) {
            burnt.checksums[0].value = 7;
        }
    });
    let found = fleet.validate(&[Suite::Gpu]);
    expect(&found, "Fail: Fail", &["gpu-computes-wrongly a GPU 6"]);
    assert!(found.findings[0].evidence.contains("7 of the 8 GPUs of its model give"));
}

#[test]
fn a_soak_that_is_cut_short_keeps_what_it_saw() {
    let found =
        soak(2, |outcome| *outcome = Err(FailureKind::Unreachable.because("the link dropped")));
    assert_ne!(found.verdict, fabprov_validate::Verdict::Pass);
    let of_the_lost = found
        .measurements
        .iter()
        .filter(|it| it.settings.sustained && it.subject.to_string() == "b GPU 3");
    assert_eq!(of_the_lost.count(), 3);
}
