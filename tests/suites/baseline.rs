//! Holding a run to the baseline.

use fabprov::runs::{Baseline, HostReport, Run};
use fabprov_host::facts::{Section, Snapshot};
use fabprov_model::stat::Stat;
use fabprov_validate::metric::Metric;
use fabprov_validate::{
    Code, Conditions, Detail, Finding, Ledger, Measurement, Subject, Validation, Verdict,
};

fn figure(metric: Metric, subject: Subject, median: f64, spread: f64) -> Measurement {
    Measurement::new(metric, subject, Conditions::default(), Stat { median, spread, samples: 10 })
}

fn gemm(host: &str, median: f64) -> Measurement {
    figure(Metric::Gemm, Subject::gpu(host, 0), median, 0.0)
}

/// Judges a run and then learns from it, as `validate` does. Gives the subjects that regressed.
fn judge(
    baseline: &mut Baseline,
    measurements: Vec<Measurement>,
    findings: Vec<Finding>,
    accept: bool,
) -> Vec<String> {
    let run = Run {
        validation: Some(Validation { measurements, findings, ..Validation::default() }),
        ..Run::default()
    };
    let mut ledger = Ledger::default();
    baseline.judge(&run, 0.05, |_| None, &mut ledger);
    baseline.learn(&run, accept);
    ledger.conclude().findings.iter().map(|finding| finding.subject.to_string()).collect()
}

#[test]
fn only_a_baseline_that_was_accepted_stands_in_for_a_floor() {
    let mut baseline = Baseline::default();
    let mut verdict = |median, accept| {
        let (mut ledger, figure) = (Ledger::default(), gemm("a", median));
        ledger.sheet("gpu").check("gemm", &figure.subject).judged_figure(&figure, Vec::new());
        ledger.sheet("gpu").measurements.push(figure);
        let run = Run { validation: Some(ledger.conclude()), ..Run::default() };
        baseline.judge(&run, 0.05, |_| None, &mut ledger);
        baseline.learn(&run, accept);
        ledger.conclude().verdict
    };
    assert_eq!([verdict(800.0, false), verdict(800.0, false)], [Verdict::Incomplete; 2]);
    verdict(800.0, true);
    assert_eq!([verdict(790.0, false), verdict(700.0, false)], [Verdict::Pass, Verdict::Fail]);
}

#[test]
fn slow_decay_shows_until_it_is_accepted() {
    let mut baseline = Baseline::default();
    let mut run =
        |median, accept| judge(&mut baseline, vec![gemm("a", median)], vec![], accept).len();
    assert_eq!(
        [run(800.0, false), run(780.0, false), run(765.0, false), run(750.0, false)],
        [0, 0, 0, 1]
    );
    run(750.0, true);
    assert_eq!(run(740.0, false), 0);
}

#[test]
fn a_host_that_failed_sets_no_baseline() {
    let mut baseline = Baseline::default();
    let failure = Finding::new(Code::WRONG_DATA, Subject::gpu("a", 3), "");
    judge(&mut baseline, vec![gemm("a", 900.0), gemm("b", 900.0)], vec![failure], true);
    assert_eq!(
        judge(&mut baseline, vec![gemm("a", 800.0), gemm("b", 800.0)], vec![], false),
        ["b GPU 0"]
    );
}

#[test]
fn spread_widens_what_is_allowed_and_other_settings_are_not_compared() {
    let mut baseline = Baseline::default();
    let noisy = |median| figure(Metric::Gemm, Subject::gpu("a", 0), median, 0.1);
    judge(&mut baseline, vec![noisy(100.0)], vec![], false);
    assert!(judge(&mut baseline, vec![noisy(87.0)], vec![], false).is_empty());
    assert_eq!(judge(&mut baseline, vec![noisy(80.0)], vec![], false).len(), 1);
    let sustained = Measurement {
        settings: Conditions { sustained: true, ..Conditions::default() },
        ..noisy(50.0)
    };
    assert!(judge(&mut baseline, vec![sustained], vec![], false).is_empty());
}

#[test]
fn a_port_is_followed_whoever_its_peer_is_and_a_latency_only_on_its_route() {
    let mut baseline = Baseline::default();
    let to = |peer: &str, metric, median| {
        figure(
            metric,
            Subject::pair(Subject::port("a", "p"), Subject::port(peer, "p")),
            median,
            0.0,
        )
    };
    let (write, ping) = (Metric::RdmaWriteGpu, Metric::RdmaLatencyP50);
    let mut run = |measurements| judge(&mut baseline, measurements, vec![], false);
    run(vec![to("b", write, 390.0), to("b", ping, 2.0)]);
    assert!(run(vec![to("b", write, 200.0), to("c", write, 388.0), to("c", ping, 4.0)]).is_empty());
    assert_eq!(run(vec![to("c", write, 360.0), to("b", ping, 4.0)]), ["a p", "a p to b p"]);
}

#[test]
fn wild_figures_excuse_no_large_fall() {
    let mut baseline = Baseline::default();
    judge(&mut baseline, vec![gemm("a", 100.0)], vec![], false);
    let wild = figure(Metric::Gemm, Subject::gpu("a", 0), 70.0, 0.9);
    assert_eq!(judge(&mut baseline, vec![wild], vec![], false).len(), 1);
}

#[test]
fn a_part_that_is_gone_is_named_until_that_is_accepted() {
    let mut baseline = Baseline::default();
    let gpus = |count| (0..count).map(|gpu| figure(Metric::Gemm, Subject::gpu("a", gpu), 9.0, 0.0));
    let mut run = |count, accept| judge(&mut baseline, gpus(count).collect(), vec![], accept);
    run(2, false);
    assert!(run(0, false).is_empty(), "the suite did not run");
    assert_eq!([run(1, false), run(1, false)], [["a GPU 1"], ["a GPU 1"]]);
    run(1, true);
    assert!(run(1, false).is_empty());
}

#[test]
fn a_sweep_that_ended_early_is_held_to_the_baseline_and_a_shorter_one_is_not() {
    let mut baseline = Baseline::default();
    let mut run = |bytes, median, microseconds| {
        let row = Measurement {
            settings: Conditions { bytes: Some(bytes), ranks: Some(16), ..Conditions::default() },
            detail: Some(Detail::Collective {
                microseconds,
                algbw: 0.0,
                wrong: 0,
                nccl_version: 0,
            }),
            ..figure(Metric::PairAllReduce, Subject::Fleet, median, 0.0)
        };
        judge(&mut baseline, vec![row], vec![], false).len()
    };
    assert_eq!(
        [run(8 << 30, 45.0, 4e5), run(1 << 20, 9.0, 200.0), run(2 << 30, 6.0, 7e5)],
        [0, 0, 1]
    );
}

#[test]
fn a_lone_host_is_held_to_the_stored_hosts_of_its_own_kind() {
    let run = |hosts: &[(&str, &str, f64)]| {
        let mut run = Run::default();
        for (name, model, _) in hosts {
            let mut state = Snapshot::default();
            state.add(Section::Gpu, "0000:01:00.0", model);
            let after = Some(run.states.add(state));
            run.hosts.push(HostReport { name: name.to_string(), after, ..HostReport::default() });
        }
        let measurements = hosts.iter().map(|(name, _, median)| gemm(name, *median)).collect();
        Run { validation: Some(Validation { measurements, ..Validation::default() }), ..run }
    };
    let fleet = run(&[("a", "H100", 800.0), ("b", "H100", 790.0), ("c", "B200", 1600.0)]);
    let mut baseline = Baseline::default();
    baseline.learn(&fleet, false);
    for (model, median, codes) in
        [("H100", 760.0, &[][..]), ("H100", 650.0, &[Code::BELOW_FLEET]), ("A100", 290.0, &[])]
    {
        let mut ledger = Ledger::default();
        baseline.judge(&run(&[("new", model, median)]), 0.05, |_| Some(fleet.clone()), &mut ledger);
        assert_eq!(Vec::from_iter(ledger.conclude().findings.iter().map(|it| it.code)), codes);
    }
}
