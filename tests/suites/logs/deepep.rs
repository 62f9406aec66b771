use fabprov_validate::logs::LowLatencyPath::{Ibgda, Nvlink};
use fabprov_validate::logs::{Kind, Reader, Standard};
use fabprov_validate::metric::Metric;
use fabprov_validate::{Floors, Subject};

use super::written::{internode, intranode, low_latency};
use super::{judge, judge_on_path, outcome, value};

#[track_caller]
fn expect(log: &str, expected: &str) {
    assert_eq!(outcome(&judge(log, Some("h200"))), expected, "{log}");
}

fn without(log: &str, text: &str) -> String {
    let line = log.lines().find(|line| line.contains(text)).unwrap();
    log.replacen(&format!("{line}\n"), "", 1)
}

#[test]
fn every_format_gives_its_best_lines_and_never_a_sweep() {
    use Metric::*;
    for format in 0..3 {
        let log = intranode(format, 310.5) + &internode(format, 50.25);
        let found = judge(&log, Some("h200"));
        assert_eq!(outcome(&found), "Pass");
        let values =
            [IntranodeDispatchFp8, IntranodeCombine, InternodeDispatchBf16, InternodeCombine];
        assert_eq!(
            values.map(|metric| value(&found, metric).unwrap()),
            [310.5, 312.5, 51.25, 52.25]
        );
        assert_eq!(outcome(&judge(&log, None)), "Incomplete: log-no-floor");
    }
}

#[test]
fn one_adapter_is_told_from_half_speed_and_from_a_missed_target() {
    for (rate, profile, expected) in [
        (6.5, None, "Fail: deepep-single-nic"),
        (6.5, Some("h200"), "Fail: deepep-single-nic"),
        (22.0, None, "Incomplete: log-no-floor deepep-below-usual"),
        (22.0, Some("h200"), "Fail: deepep-slow"),
        (42.0, Some("crusoe-h200"), "Pass: deepep-below-usual"),
        (64.0, Some("crusoe-h200"), "Pass"),
    ] {
        assert_eq!(outcome(&judge(&internode(2, rate), profile)), expected);
    }
    expect(&intranode(2, 150.0), "Fail: deepep-slow");
    expect(&internode(2, 6.5).replace("tokens=4096", "tokens=64"), "Incomplete: log-no-floor");
}

#[test]
fn every_check_and_every_best_line_is_needed() {
    for log in [intranode(2, 320.0), internode(2, 50.0)] {
        for text in ["passed", "Best dispatch (FP8)", "Best dispatch (BF16)", "Best combine"] {
            expect(&without(&log, text), "Incomplete: log-cut-short");
            expect(&(without(&log, text) + &log), "Incomplete: log-cut-short");
        }
        expect(&log.replacen(" passed", "", 1), "Incomplete: log-cut-short");
        expect(&log.replace(" passed", "NVSHMEM INFO ready\n passed"), "Pass");
        expect(&log[log.find("[tuning]").unwrap()..], "Incomplete: log-unchecked");
    }
    let lines = intranode(2, 320.0);
    let no_fp8: Vec<_> = lines.lines().filter(|line| !line.contains("FP8")).collect();
    expect(&no_fp8.join("\n"), "Pass");
}

#[test]
fn the_slowest_node_or_run_is_judged() {
    let found = judge(&(internode(0, 22.0) + &internode(0, 44.0)), Some("h200"));
    assert_eq!(outcome(&found), "Fail: deepep-slow log-uneven");
    assert_eq!(value(&found, Metric::InternodeDispatchFp8), Some(22.0));
    expect(&internode(2, 50.0).repeat(2), "Pass");
}

#[test]
fn low_latency_is_held_to_the_floor_of_its_path() {
    for (ranks, rate, path, metric, expected) in [
        (0..8, 190.0, Some(Nvlink), Metric::LowLatencyNvlink, "Pass"),
        (0..8, 45.0, Some(Nvlink), Metric::LowLatencyNvlink, "Fail: deepep-slow"),
        (0..8, 45.0, Some(Ibgda), Metric::LowLatencyIbgda, "Pass"),
        (0..8, 6.0, Some(Ibgda), Metric::LowLatencyIbgda, "Fail: deepep-single-nic"),
        (
            0..8,
            190.0,
            Some(Ibgda),
            Metric::LowLatency,
            "Incomplete: log-no-floor deepep-nvlink-only",
        ),
        (0..16, 11.0, None, Metric::LowLatencyIbgda, "Fail: deepep-single-nic"),
        (8..16, 45.0, None, Metric::LowLatencyIbgda, "Pass"),
        (0..8, 190.0, None, Metric::LowLatency, "Pass: deepep-nvlink-only"),
        (0..8, 45.0, None, Metric::LowLatency, "Incomplete: log-no-floor"),
        (0..8, 20.0, None, Metric::LowLatency, "Fail: deepep-slow"),
        (0..4, 190.0, Some(Nvlink), Metric::LowLatencyNvlink, "Incomplete: log-no-floor"),
    ] {
        let found = judge_on_path(&low_latency(ranks, rate, true), Some("h200"), path);
        assert_eq!((outcome(&found).as_str(), value(&found, metric)), (expected, Some(rate)));
    }
}

#[test]
fn figures_after_ibgda_failed_are_neither_a_pass_nor_of_ibgda() {
    let log =
        "t.cpp:9: init failed for transport: IBGDA\n".to_owned() + &low_latency(0..8, 190.0, true);
    for path in [None, Some(Nvlink), Some(Ibgda)] {
        let found = judge_on_path(&log, Some("h200"), path);
        assert!(outcome(&found).starts_with("Incomplete: ibgda-failed"));
        assert_eq!(value(&found, Metric::LowLatencyIbgda), None);
    }
}

#[test]
fn a_rank_or_a_line_missing_from_low_latency_is_noticed() {
    let log = low_latency(0..16, 45.0, false);
    expect(&without(&log, "[rank 3] Dispatch send"), "Incomplete: log-cut-short");
    for rank in ["[rank 0]", "[rank 5]", "[rank 15]"] {
        let others: Vec<_> = log.lines().filter(|line| !line.contains(rank)).collect();
        expect(&others.join("\n"), "Incomplete: log-cut-short");
    }
}

#[test]
fn each_failure_is_named() {
    let start = "[config] num_tokens=4096, hidden=7168, num_topk_groups=2, num_topk=8\n";
    for (text, expected) in [
        (
            "Traceback (most recent call last):\nRuntimeError: DeepEP error: timeout (dispatch CPU)",
            "Fail: deepep-timeout",
        ),
        ("DeepEP dispatch forwarder timeout (RDMA meta), channel: 2", "Fail: deepep-timeout"),
        ("DeepEP timeout check failed: rank = 1", "Fail: deepep-timeout"),
        ("    assert calc_diff(check_x, ref_x) < 5e-6\nAssertionError", "Fail: wrong-data"),
        ("AssertionError", "Fail: test-crashed"),
        ("RuntimeError: Failed: Assertion error deep_ep.cpp:9 'ranks > 8'", "Fail: test-crashed"),
        ("AssertionError: no `num_worst_tokens > 0` here", "Fail: test-software"),
        ("ModuleNotFoundError: No module named 'deep_ep'", "Fail: test-software"),
        ("torch.distributed.DistNetworkError: connect() timed out", "Fail: test-bootstrap"),
        ("ibgda.cpp:9: Unable to create ah.", "Fail: test-rdma-error"),
        ("mem_heap.cpp:9: cuMemCreate failed", "Fail: test-cuda-error"),
        (
            "WARN: cudaHostRegister with IoMemory failed with error=800.",
            "Incomplete: log-cut-short cuda-error-800",
        ),
    ] {
        expect(&format!("{start}{text}"), expected);
    }
}

#[test]
fn v2_gives_figures_and_no_pass() {
    let record = |rank, out| {
        format!(
            "  + EP: {rank:3}/16 | reduced combine: {out} GB/s (SO), 300 GB/s (SU), 9.000 us, 9 bytes | reduce: 9 GB/s, 9.0 us"
        )
    };
    let found = judge(&(record(0, 91) + &record(1, 88)), Some("h200"));
    assert_eq!(outcome(&found), "Incomplete: log-unchecked");
    assert_eq!(
        [Metric::ScaleOut, Metric::ScaleUp].map(|m| value(&found, m)),
        [Some(88.0), Some(300.0)]
    );
}

#[test]
fn v2_s_floor_holds_for_the_published_workload_and_falls_with_more_nodes() {
    let log = |nodes: usize, tokens: usize, out: usize| {
        let text = format!(
            " > Ranks: {nodes} x 8\n > Experts: 8/256\n > Tokens: {tokens} (max: {tokens}), hidden: 7168\n\
             > #SM: 12, #QPs: 11/11\n @ EP:   0/{} | combine: {out} GB/s (SO), 9 GB/s (SU), 9.000 us",
            nodes * 8
        );
        outcome(&judge(&text, Some("h200")))
    };
    assert_eq!(log(2, 8192, 81), "Incomplete: log-unchecked");
    assert!(log(2, 8192, 61).starts_with("Fail: deepep-slow"));
    assert_eq!(log(4, 8192, 61), "Incomplete: log-unchecked");
    assert!(log(4, 8192, 40).starts_with("Fail: deepep-slow"));
    assert!(log(2, 128, 5).starts_with("Incomplete") && log(2, 128, 5).contains("log-no-floor"));
}

#[test]
fn a_suite_sets_its_own_floors_and_the_test_that_it_expects() {
    let table = toml::toml! { internode_dispatch_fp8 = 5 internode_dispatch_bf16 = 5 internode_combine = 5 };
    let floors =
        Floors::among(toml::Value::Table(table), fabprov_validate::logs::DEEPEP_METRICS).unwrap();
    let reader = Reader::read(internode(2, 6.5).as_bytes(), "log").unwrap();
    let standard =
        |kind| Standard { expect: Some(kind), ..Standard::new(Subject::Fleet, None, &floors) };
    assert_eq!(outcome(&reader.judge(&standard(Kind::Internode))), "Pass");
    assert_eq!(outcome(&reader.judge(&standard(Kind::Intranode))), "Incomplete: log-cut-short");
    assert_eq!(
        outcome(&Reader::default().judge(&standard(Kind::Internode))),
        "Incomplete: log-cut-short"
    );
}
