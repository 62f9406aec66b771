//! Which error of a log came first, and what is made of it.

use std::io::Write;

use fabprov_validate::Finding;
use fabprov_validate::logs::{Kind, LowLatencyPath, Reader, advice_for};

use super::written::{AllReduce, low_latency};
use super::{judge, judge_on_path, outcome};

const SHM: &str = "NCCL WARN Error: failed to extend /dev/shm/nccl-x to 9 bytes, error: No space left on device (28)";
const CLOSED: &str = "NCCL WARN socketProgress: Connection closed by remote peer 192.0.2.7<9>";
const RETRIES: &str =
    "NCCL WARN NET/IB: Got completion from peer 192.0.2.7<9> with status=12 opcode=0 hca mlx5_4";

fn nccl(host: &str, message: &str) -> String {
    format!("{host}:11:12 [0] file.cc:9 {message}\n")
}

fn died(host: &str) -> String {
    format!(
        "{host}: Test NCCL failure common.cu:9 'unhandled system error'\n .. {host} pid 7: Test failure common.cu:9\n"
    )
}

#[track_caller]
fn first(log: &str, expected: &str) -> Finding {
    let found = judge(log, None);
    assert_eq!(outcome(&found), expected, "{:#?}", found.findings);
    found.findings[0].clone()
}

#[test]
fn a_cause_is_named_wherever_its_consequences_are_printed() {
    let mut parts = [nccl("gpu7", SHM) + &died("gpu7"), nccl("gpu2", CLOSED) + &died("gpu2")];
    for _ in 0..2 {
        let finding = first(&parts.concat(), "Fail: test-shared-memory");
        assert!(
            finding.evidence.starts_with("gpu7: NCCL WARN Error: failed to extend"),
            "{finding:?}"
        );
        assert!(finding.output.unwrap().starts_with("then gpu2: "));
        parts.reverse();
    }
}

#[test]
fn times_put_the_logs_of_several_nodes_in_order() {
    let at = |second: u8, line: String| format!("[2026-03-01 10:00:{second:02}] {line}");
    let fatal = "NCCL WARN NET/IB : mlx5_3:1 async fatal event: local catastrophic error";
    let log = at(40, nccl("gpu2", RETRIES)) + &at(10, nccl("gpu7", fatal));
    assert!(first(&log, "Fail: test-rdma-error").evidence.starts_with("gpu7 mlx5_3: "));
    assert_eq!(judge(&log, None).findings.len(), 1);
}

#[test]
fn a_lost_peer_is_no_firewall_and_is_named_by_its_address() {
    let start = "gpu7:11:11 [0] NCCL INFO Bootstrap: Using eth0:192.0.2.7<0>\n";
    let finding =
        first(&(start.to_owned() + &nccl("gpu2", CLOSED) + &died("gpu2")), "Fail: test-peer-lost");
    assert!(finding.evidence.contains("the peer is gpu7"), "{finding:?}");
    let finding = first(&(died("gpu7") + &nccl("gpu2", RETRIES)), "Fail: test-crashed");
    assert!(finding.evidence.starts_with("gpu7: "), "{finding:?}");
}

#[test]
fn an_error_that_is_not_known_is_quoted_and_given_no_cause() {
    let finding = first(
        &(nccl("gpu3", "NCCL WARN the frobnicator jammed") + &died("gpu3")),
        "Fail: test-crashed",
    );
    assert!(
        finding.evidence.contains("the first error was gpu3: NCCL WARN the frobnicator jammed")
    );
    assert!(finding.cause.contains("does not show why"));
}

#[test]
fn nccl_s_lines_are_read_inside_a_training_log() {
    let log = format!(
        "step 41 loss 2.3\n[rank9]: torch.distributed.DistBackendError: NCCL error in: a.cpp:9, unhandled system error\n{}",
        nccl("gpu2", RETRIES)
    );
    // The ranks' names differ, but nothing says that rank 9 is on another host.
    assert!(first(&log, "Fail: test-rdma-error").evidence.starts_with("gpu2 mlx5_4: "));
}

#[test]
fn a_skipped_adapter_explains_a_failure_of_ibgda_and_is_none_by_itself() {
    let skipped =
        "WARN: device mlx5_8 cannot allocate buffer on the specified memory type. Skipping...\n";
    let log = skipped.to_owned() + &low_latency(0..8, 45.0, true);
    let found = judge_on_path(&log, Some("h200"), Some(LowLatencyPath::Ibgda));
    assert_eq!(outcome(&found), "Pass: adapter-skipped");
    let log = "WARN: device efa0 is not enumerated as an mlx5 device. Skipping...\nt.cpp:9: init failed for transport: IBGDA";
    let found = judge(log, None);
    let failed = found.findings.iter().find(|it| it.code.id() == "ibgda-failed").unwrap();
    assert!(failed.cause.contains("only with mlx5"), "{failed:?}");
}

#[test]
fn the_one_node_without_gpudirect_is_named() {
    let channel = |host, tail| {
        format!("{host}:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0{tail}\n")
    };
    let channels = channel("gpu0", "/GDRDMA") + &channel("gpu0", "") + &channel("gpu1", "");
    let slow = channels.clone() + &AllReduce { busbw: 60.0, ..<_>::default() }.text();
    assert!(first(&slow, "Fail: nccl-slow").cause.starts_with("no channel of gpu1 uses"));
    first(&(channels + &AllReduce::default().text()), "Pass: log-no-gpudirect");
}

#[test]
fn tables_that_are_printed_through_one_another_are_separate_jobs() {
    let one = AllReduce { nodes: 1, ..<_>::default() }.text();
    let other = one.replace("gpu0", "gpu1");
    let mixed: String =
        one.lines().zip(other.lines()).map(|(a, b)| format!("{a}\n{b}\n")).collect();
    assert!(first(&mixed, "Incomplete: log-separate-jobs").fix.contains("MPI=1"));
    assert_eq!(outcome(&judge(&(one + &other), None)), "Pass");
}

#[test]
fn a_launcher_s_tag_inside_a_row_and_gzip_change_nothing() {
    let plain = AllReduce::default().text();
    for tag in ["[0] ", " 0: "] {
        let tagged = |line: &str| format!("{tag}{}\n", line.replace(" -1", &format!(" -1{tag}")));
        let tagged: String = plain.lines().map(tagged).collect();
        assert!(tagged.matches(tag).count() > plain.lines().count());
        assert_eq!(judge(&tagged, None), judge(&plain, None));
    }
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), <_>::default());
    packed.write_all(plain.as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    assert_eq!(Reader::read(&packed[..], "log").unwrap().kinds(), [Kind::NcclTests]);
    assert!(Reader::read(&packed[..packed.len() - 9], "log").is_err());
}

#[test]
fn a_build_is_read_and_any_task_s_output_gets_only_advice_that_fits_it() {
    let log = "a.h:9:1: fatal error: cuda/std/tuple: No such file or directory\nRuntimeError: Error compiling objects for extension";
    assert!(first(log, "Fail: build-failed").fix.contains("cccl"));
    assert!(advice_for(log).unwrap().1.contains("cccl"));
    assert_eq!(advice_for("git@git.example: Permission denied (publickey)."), None);
    assert_eq!(advice_for("ModuleNotFoundError: No module named 'yaml'"), None);
}
