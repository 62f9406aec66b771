//! The main outputs on a terminal of 80 columns. `UPDATE_SNAPSHOTS=1` writes them anew.

use fabprov::runs::HostReport;
use fabprov::ui;
use fabprov_host::facts::ports::State;
use serde_json::json;

use crate::simulated::{Fleet, bad_links};

fn check(name: &str, text: &str) {
    let text = ui::wrap::to_width(&console::strip_ansi_codes(text), 80);
    let path = format!("{}/tests/suites/snapshots/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert_eq!(text, std::fs::read_to_string(path).unwrap());
    // A list of hosts stays in one piece, so that it can be copied.
    assert!(text.lines().all(|line| line.chars().count() <= 80 || !line.contains(' ')), "{text}");
}

#[test]
fn a_validation() {
    for hosts in [2, 100] {
        let mut fleet = Fleet::new(hosts, 8);
        let damaged = fleet.facts.iter_mut().take(hosts / 3);
        damaged.flat_map(|facts| &mut facts.ports[4..7]).for_each(|port| port.state = State::Down);
        let outcome = fleet.test(1, bad_links(&[((1, 2), 0.5)]));
        check(&format!("validate-{hosts}"), &ui::findings::render(&outcome.validation));
    }
}

#[test]
fn a_plan() {
    let host = |number: usize| -> HostReport {
        let options = json!({"summary": "create /etc/modprobe.d/nvidia.conf", "diff": "@@ -0,0 +1 @@\n+options nvidia NVreg_EnableStreamMemOPs=1\n"});
        let packages = if number.is_multiple_of(2) { "ok" } else { "would_change" };
        let tasks = json!([
            {"name": "tools", "kind": "apt", "status": packages, "changes": [{"summary": "install cmake"}]},
            {"name": "options", "kind": "modprobe", "status": "would_change", "changes": [options]},
            {"name": "reboot", "kind": "reboot", "status": "would_change", "disruptive": "reboot", "changes": [{"summary": "reboot (options changed)"}]},
        ]);
        serde_json::from_value(json!({"name": format!("node{number}"), "tasks": tasks})).unwrap()
    };
    for hosts in [2, 100] {
        check(&format!("plan-{hosts}"), &ui::tasks::plan(&Vec::from_iter((1..=hosts).map(host))));
    }
}
