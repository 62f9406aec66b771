//! `fabprov explain` itself.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::written::{AllReduce, internode, low_latency};

fn start(folder: &std::path::Path, arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fabprov"));
    command.arg("explain").args(arguments).current_dir(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(child: Child) -> (i32, String) {
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn explain(log: impl AsRef<[u8]>, options: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("log"), log).unwrap();
    finish(start(folder.path(), &[&["log"], options].concat()))
}

#[test]
fn the_exit_status_is_the_verdict_and_the_figures_are_as_printed() {
    let (code, text) = explain(AllReduce::default().text(), &[]);
    assert!(
        code == 0 && text.contains("at 8 GiB: 461.25 GB/s") && text.contains("123.456"),
        "{text}"
    );
    let (code, text) = explain(internode(2, 6.5), &[]);
    assert!(code == 1 && text.contains("NVSHMEM_HCA_LIST"), "{text}");
    let (code, text) = explain(low_latency(0..8, 45.0, true), &["--profile", "h200"]);
    assert!(code == 4 && text.contains("--path ibgda"), "{text}");
    assert_eq!(
        explain(low_latency(0..8, 45.0, true), &["--profile", "h200", "--path", "ibgda"]).0,
        0
    );
}

#[test]
fn json_names_the_test_and_the_verdict() {
    let (code, text) = explain(internode(1, 20.0), &["--json", "--profile", "h100"]);
    let json: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((code, &json["format"], &json["verdict"]), (1, &1.into(), &"fail".into()));
    assert_eq!(
        [&json["tests"][0], &json["findings"][0]["code"]],
        ["deepep-internode", "deepep-slow"]
    );
}

#[test]
fn what_is_no_such_log_is_bad_input() {
    let traceback = "Traceback (most recent call last):\nValueError: 3 tests passed";
    for text in
        [&b""[..], b"\xff\x00\xfe", br#"{"version": 1, "start_time": 2}"#, traceback.as_bytes()]
    {
        let (code, text) = explain(text, &[]);
        assert!(code == 2 && text.contains("not a log of nccl-tests or DeepEP"), "{text}");
    }
    assert_eq!(explain(internode(2, 50.0), &["--profile", "h999"]).0, 2);
    let folder = tempfile::tempdir().unwrap();
    for path in ["absent", "."] {
        assert_eq!(finish(start(folder.path(), &[path])).0, 2);
    }
}

#[test]
fn no_break_spaces_change_nothing() {
    for log in [AllReduce::default().text(), internode(2, 6.5)] {
        assert_eq!(explain(log.replace(' ', "\u{a0}"), &[]), explain(&log, &[]));
    }
}

#[test]
fn a_log_larger_than_the_memory_allowed_streams_through_stdin() {
    // Most of it is the development build's own code.
    const ALLOWED: usize = 80 << 20;
    let folder = tempfile::tempdir().unwrap();
    let mut child = start(folder.path(), &["-"]);
    let mut input = child.stdin.take().unwrap();
    for host in 0..300 {
        let run = AllReduce::default().text().replace("gpu1", &format!("other{host}"));
        input.write_all(run.as_bytes()).unwrap();
    }
    input.write_all(&vec![b'x'; ALLOWED]).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<usize>().unwrap() << 10 < ALLOWED, "{peak} kB");
    input.write_all(AllReduce::default().text().replace("0 OK", "1 FAILED").as_bytes()).unwrap();
    drop(input);
    let (code, text) = finish(child);
    assert!(code == 1 && text.contains("wrong-data") && text.contains("split the log"), "{text}");
}
