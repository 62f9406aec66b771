use fabprov_fleet::profiles::Catalog;
use fabprov_validate::logs::{Reader, Standard};
use fabprov_validate::metric::Metric;
use fabprov_validate::{Floors, Subject};
use serde_json::json;

use super::written::{AllReduce, ERAS, Era};
use super::{judge, outcome, value};

fn healthy() -> String {
    AllReduce::default().text()
}

#[track_caller]
fn expect(log: &str, expected: &str) {
    assert_eq!(outcome(&judge(log, None)), expected, "{log}");
}

fn last_row(log: &str) -> &str {
    log.lines().rfind(|line| line.contains("float")).unwrap()
}

#[test]
fn every_layout_is_read_with_its_header_and_without() {
    for era in ERAS {
        let log = AllReduce { era, ..<_>::default() }.text();
        let tail = log.split_once(" busbw ").unwrap().1.split_once('\n').unwrap().1;
        for found in [judge(&log, None), judge(tail, Some("h100"))] {
            assert_eq!(outcome(&found), "Pass", "{era:?}");
            assert_eq!(value(&found, Metric::PairAllReduce), Some(461.25));
            assert_eq!(value(&found, Metric::AverageBusbw), Some(123.456));
        }
        expect(tail, "Incomplete: log-no-floor");
    }
}

#[test]
fn the_floor_follows_the_gpu_the_nodes_and_the_size() {
    let (h100, gb200) = (AllReduce::default().gpu, "NVIDIA GB200");
    let (slow, no_floor) = ("Fail: nccl-slow", "Incomplete: log-no-floor");
    for (gpu, nodes, gpus, power, busbw, expected) in [
        (h100, 1, 8, 33, 420.0, slow),
        (h100, 2, 8, 33, 420.0, "Pass"),
        ("NVIDIA H200", 2, 8, 33, 420.0, slow),
        (h100, 2, 8, 30, 399.0, slow),
        (h100, 4, 8, 33, 320.0, "Pass"),
        (h100, 4, 8, 33, 290.0, slow),
        (h100, 32, 8, 30, 260.0, no_floor),
        (h100, 32, 8, 30, 150.0, slow),
        (h100, 2, 8, 29, 450.0, no_floor),
        (h100, 2, 1, 33, 45.0, no_floor),
        ("NVIDIA L4", 2, 8, 33, 450.0, no_floor),
        (gb200, 18, 4, 35, 700.0, slow),
        (gb200, 2, 4, 35, 380.0, "Incomplete: log-no-floor"),
        (gb200, 2, 4, 35, 200.0, slow),
        (gb200, 36, 4, 35, 700.0, "Pass"),
        (h100, 1, 1, 33, 0.0, "Incomplete: log-one-rank"),
    ] {
        expect(&AllReduce { era: Era::New, gpu, nodes, gpus, power, busbw }.text(), expected);
    }
}

#[test]
fn two_nodes_that_were_made_to_use_ring_are_held_to_a_large_job_s_floor() {
    let (catalog, floors) = (Catalog::load("/nonexistent".as_ref()).unwrap(), Floors::default());
    let verdict = |busbw, ring| {
        let log = AllReduce { busbw, ..<_>::default() }.text();
        let standard = Standard::new(Subject::Log, catalog.get("h100").ok(), &floors);
        outcome(&Reader::read(log.as_bytes(), "log").unwrap().judge(&Standard { ring, ..standard }))
    };
    let slow = "Fail: nccl-slow";
    assert_eq!(
        [verdict(370.0, true), verdict(370.0, false), verdict(200.0, true)],
        ["Pass", slow, slow]
    );
}

#[test]
fn a_profile_for_another_gpu_gives_no_pass() {
    assert_eq!(outcome(&judge(&healthy(), Some("a100"))), "Incomplete: log-other-gpu");
    assert_eq!(outcome(&judge(&healthy(), Some("crusoe-h100"))), "Pass");
}

#[test]
fn a_slow_in_place_figure_or_a_collapse_at_another_large_size_fails() {
    let log = healthy();
    let (before, after) = log.rsplit_once("461.25").unwrap();
    expect(&format!("{before}300.00{after}"), "Fail: nccl-slow");
    expect(&log.replace("442.80", "100.00"), "Fail: nccl-slow");
    expect(&log.replace("123.456 ", "123.456 FAILED"), "Fail: nccl-slow");
}

#[test]
fn wrong_data_fails_whether_a_row_or_the_footer_shows_it() {
    let log = healthy();
    for wrong in ["3", "1.67772e+07", "1e+06", "nan"] {
        expect(&log.replacen("461.25      0", &format!("461.25 {wrong}"), 1), "Fail: wrong-data");
    }
    for era in ERAS {
        let log = AllReduce { era, ..<_>::default() }.text();
        expect(&log.replace("0 OK", "2 FAILED"), "Fail: wrong-data");
    }
    let cut = log.split_once("461.25").unwrap().0.to_owned() + "461.25  12";
    expect(&cut, "Fail: wrong-data log-cut-short");
}

#[test]
fn what_was_not_checked_or_not_measured_does_not_pass() {
    let log = healthy();
    expect(&log.replace("      0", "    N/A"), "Incomplete: log-unchecked");
    expect(&log.replace("validation: 1", "validation: 0"), "Incomplete: log-unchecked");
    expect(&log.replace("461.25", "inf"), "Incomplete: log-cut-short");
    expect(&log.replace(last_row(&log), &last_row(&log)[..70]), "Incomplete: log-cut-short");
    expect(&log.replace("all_reduce", "all_gather"), "Incomplete: log-no-floor");
    expect(&log.replace("sum", "prod"), "Incomplete: log-no-floor");
    expect(&log.replace("Rank  9 Group  0", "Rank  9 Group  1"), "Incomplete: log-no-floor");
}

#[test]
fn debug_text_may_split_a_row() {
    let (log, noise) = (healthy(), "3f9c:41:52 [0] NCCL INFO Trees 1 2 3 4 5\n");
    let split = log.replace("sum  -1", &format!("sum  -1{noise}"));
    let split = split.replacen("461.25      0", &format!("461.25      0{noise}"), 1);
    let found = judge(&split, None);
    assert_eq!(
        (outcome(&found), value(&found, Metric::PairAllReduce)),
        ("Pass".into(), Some(461.25))
    );
}

#[test]
fn a_good_run_hides_no_bad_one_in_the_same_log() {
    let (good, slow) = (healthy(), AllReduce { busbw: 200.0, ..<_>::default() }.text());
    let cut = good.split_once("# Out of").unwrap().0;
    expect(&good.repeat(3), "Pass");
    for (bad, expected) in [(slow.as_str(), "Fail: nccl-slow"), (cut, "Incomplete: log-cut-short")]
    {
        expect(&format!("{bad}{good}"), expected);
        expect(&format!("{good}{bad}"), expected);
    }
}

#[test]
fn each_death_is_named_even_after_a_clean_table() {
    for (line, code) in [
        ("gpu0: Test NCCL failure common.cu:9 'internal error / '", "test-crashed"),
        (" .. gpu1 pid 7: Test failure common.cu:9", "test-crashed"),
        ("srun: error: gpu1: task 9: Segmentation fault", "test-crashed"),
        (
            "mpirun noticed that process rank 3 with PID 0 on node gpu0 exited on signal 9",
            "test-crashed",
        ),
        (
            "gpu0: Test CUDA failure common.cu:9 'an illegal memory access was encountered'",
            "test-cuda-error",
        ),
        ("gpu0: Test CUDA failure common.cu:9 'out of memory'", "test-gpu-busy"),
        (
            "gpu0: Test CUDA failure common.cu:9 'CUDA driver version is insufficient'",
            "test-software",
        ),
        ("gpu0: Test timeout (60s) common.cu:9", "test-timed-out"),
        (
            "slurmstepd: error: *** STEP 4.0 ON gpu0 CANCELLED AT 12:00 DUE TO TIME LIMIT ***",
            "test-timed-out",
        ),
        (
            "gpu1:1:2 [0] net_ib.cc:9 NCCL WARN NET/IB: Got completion from peer x with status=12",
            "test-rdma-error",
        ),
    ] {
        expect(&format!("{}{line}\n", healthy()), &format!("Fail: {code}"));
    }
}

#[test]
fn an_error_that_nccl_retries_fails_only_a_run_that_did_not_finish() {
    let warning = "gpu1:1:2 [0] ibvwrap.cc:9 NCCL WARN Call to ibv_modify_qp failed with 110\n";
    expect(warning, "Fail: test-rdma-error");
    expect(&format!("{warning}{}", healthy()), "Pass: test-rdma-error");
}

#[test]
fn sockets_matter_only_across_nodes() {
    let with = |text, run: AllReduce| format!("gpu0:1:2 [0] NCCL INFO {text}\n{}", run.text());
    expect(&with("NET/Socket : Using [0]eth0", <_>::default()), "Pass");
    expect(&with("Using network Socket", AllReduce { nodes: 1, ..<_>::default() }), "Pass");
    expect(&with("Using network Socket", <_>::default()), "Incomplete: log-sockets");
    let slow =
        with("0[0] -> 8[0] [send] via NET/Socket/0", AllReduce { busbw: 3.0, ..<_>::default() });
    expect(&slow, "Fail: nccl-slow log-sockets");
    assert!(judge(&slow, None).findings[0].cause.contains("TCP sockets"));
}

fn report(busbw: f64, wrong: Option<f64>) -> String {
    let run = AllReduce { busbw, ..<_>::default() };
    let results = run.rows().into_iter().map(|(size, time, algbw, busbw)| {
        let figures = json!({"time": time, "alg_bw": algbw, "bus_bw": busbw, "nwrong": wrong});
        json!({"size": size, "count": size / 4, "type": "float", "redop": "sum", "root": "    -1",
               "out_of_place": figures, "in_place": figures})
    });
    let device = |node| json!({"rank": node * 8, "hostname": format!("gpu{node}"), "device": 0, "device_info": run.gpu});
    format!(
        r#"{{"version":3,"start_time":"x","args":["/bin/all_reduce_perf"],"env":["TOKEN=hunter2 Segmentation fault"],
        "nccl_version":22800,"config":{},"results":{},"out_of_bounds":{{"count":0,"okay":true}},
        "average_bus_bandwidth":{{"bandwidth":400.5,"okay":"unchecked"}},"errors":[""]}}"#,
        json!({"nthreads": 1, "ngpus": 8, "validation": 1, "devices": [device(0), device(1)]}),
        json!(Vec::from_iter(results)),
    )
}

#[test]
fn the_json_file_is_judged_alike_and_its_environment_is_skipped() {
    let good = report(450.0, Some(0.0));
    expect(&good, "Pass");
    expect(&report(150.0, Some(0.0)), "Fail: nccl-slow");
    expect(&report(450.0, Some(8.0)), "Fail: wrong-data");
    expect(&report(450.0, None), "Incomplete: log-unchecked");
    expect(&good.replace(r#"[""]"#, r#"["Got completion from peer"]"#), "Fail: test-rdma-error");
    expect(&good.replace(r#"[""]"#, r#"["remote process exited"]"#), "Fail: test-peer-lost");
    expect(&good.replace(r#"[""]"#, r#"["something was retried"]"#), "Pass: nccl-warning");
    expect(&good.replace("bandwidth", "bandwidith"), "Pass");
    let cut = judge(good.split_once(",\"out_of_bounds").unwrap().0, None);
    assert_eq!(outcome(&cut), "Incomplete: log-cut-short");
    assert_eq!(value(&cut, Metric::PairAllReduce), Some(450.0));
    assert!(!format!("{cut:?}").contains("hunter2"));
}
