//! Stored runs. Each `format-N/` was written by the release that began that format, and every later one must open it.

use serde_json::Value;

use crate::folder::{Folder, assert_has};

const BASELINE: &str = include_str!("format-1/baseline.json");
const RUNS: [&str; 2] =
    [include_str!("format-1/good.json"), include_str!("format-1/regressed.json")];

fn stored() -> Folder {
    Folder::with(&[
        (".fabprov/runs/0001/run.json", RUNS[0]),
        (".fabprov/runs/0002/run.json", RUNS[1]),
        (".fabprov/baseline.json", BASELINE),
    ])
}

/// Whether `now` has everything that `then` had.
fn keeps(now: &Value, then: &Value) -> bool {
    match then {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, then)| ["format", "id"].contains(&key.as_str()) || keeps(&now[key], then)),
        Value::Array(items) => {
            items.iter().enumerate().all(|(index, then)| keeps(&now[index], then))
        }
        Value::Number(then) => now
            .as_f64()
            .zip(then.as_f64())
            .is_some_and(|(now, then)| (now - then).abs() <= then.abs() * 1e-12),
        _ => now == then,
    }
}

#[test]
fn format_1_opens_whole() {
    opens_whole(1);
}

#[test]
fn format_2_opens_whole() {
    opens_whole(2);
}

fn opens_whole(format: u32) {
    let (folder, fixtures) =
        (stored(), format!("{}/tests/cli/format-{format}", env!("CARGO_MANIFEST_DIR")));
    let baseline = std::fs::read_to_string(format!("{fixtures}/baseline.json")).unwrap();
    folder.write(".fabprov/baseline.json", &baseline);
    let store = fabprov::runs::Store::beside(&folder.path().join("inventory.toml"));
    let fixtures = std::fs::read_dir(fixtures).unwrap();
    for path in
        fixtures.map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("baseline.json"))
    {
        let json = std::fs::read_to_string(&path).unwrap();
        folder.write(".fabprov/runs/0003/run.json", &json);
        assert!(
            keeps(
                &serde_json::to_value(store.load(3).unwrap()).unwrap(),
                &serde_json::from_str(&json).unwrap()
            ),
            "{}",
            path.display()
        );
    }
    assert!(keeps(
        &serde_json::to_value(store.baseline().unwrap()).unwrap(),
        &serde_json::from_str(&baseline).unwrap()
    ));
}

#[test]
fn diff_names_what_got_slower_and_what_changed() {
    let folder = stored();
    assert_has(
        &folder.run(&["diff"], 1),
        &["Run 1 → run 2", "44.0 → 23.2 GB/s (-47%)", "checkout  DeepEP "],
    );
    assert_has(&folder.run(&["diff", "2", "1"], 0), &["better"]);
    assert_has(&folder.run(&["diff", "--hosts", "node1", "node2"], 0), &["Run 2: node1 → node2"]);
    assert_has(&folder.run(&["diff", "--hosts", "node1", "node3"], 2), &["no state of node3"]);
    assert_has(&folder.run(&["diff", "7"], 2), &["there is no run 7"]);
}

#[test]
fn diff_compares_two_logs() {
    let log = |speed: f64| {
        format!(
            "[tuning] Best combine: SMs 24, NVL chunk 2, RDMA chunk 16: {speed:.2} GB/s (RDMA), 150.00 GB/s (NVL)\n"
        )
    };
    let folder =
        Folder::with(&[("old.log", log(50.0)), ("same.log", log(49.0)), ("new.log", log(40.0))]);
    assert_has(&folder.run(&["diff", "old.log", "new.log"], 1), &["50.0 → 40.0 GB/s (-20%)"]);
    folder.run(&["diff", "old.log", "same.log"], 0);
}

#[test]
fn a_damaged_or_newer_run_hides_no_other() {
    let folder = stored();
    folder.write(".fabprov/runs/0003/run.json", &RUNS[0][..500]);
    folder.write(".fabprov/runs/0004/run.json", "{\"format\": 3}");
    assert_has(
        &folder.run(&["runs"], 0),
        &["pass", "fail", "0003/run.json is damaged", "has format 3; this release reads format 2"],
    );
    assert_has(
        &folder.run(&["diff"], 1),
        &[
            "Run 1 → run 2",
            "run 4 is left out",
            "run 3 is left out: .fabprov/runs/0003/run.json is",
        ],
    );
    assert_has(&folder.run(&["diff", "1", "4"], 2), &["upgrade fabprov"]);
}

#[test]
fn a_machine_with_no_gpu_is_incomplete_and_says_why() {
    if !fabprov_host::facts::gpus::read("/".as_ref()).is_empty() {
        return eprintln!("skipped: this machine has a GPU");
    }
    let folder = Folder::empty();
    assert_has(
        &folder.run(&["validate", "--local", "--suite", "gpu,nccl"], 4),
        &["no NVIDIA GPU is on the PCI bus"],
    );
    assert_has(&folder.run(&["runs"], 0), &["validate  incomplete"]);
}

#[test]
fn readings_of_format_1_are_judged_as_they_were() {
    let readings = fabprov::runs::readings::unpack(include_bytes!("readings-1.json.gz")).unwrap();
    let catalog = fabprov_fleet::profiles::Catalog::load("/nonexistent".as_ref()).unwrap();
    let profiles = fabprov_fleet::profiles::Profiles { catalog, named: None };
    let judged = fabprov_validate::judge(
        &readings,
        &fabprov_validate::Settings { profiles, ..Default::default() },
    )
    .conclude();
    let stored: fabprov::runs::Run =
        serde_json::from_str(include_str!("format-2/soak.json")).unwrap();
    let stored = stored.validation.unwrap();
    assert_eq!(
        (judged.verdict, judged.measurements.len()),
        (stored.verdict, stored.measurements.len())
    );
}
