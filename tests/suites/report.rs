//! `fabprov report` on made-up runs. With `REPORT_SAMPLES=FOLDER`, the pages are kept there.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};

use fabprov::runs;
use fabprov::runs::{Baseline, Ending, HostReport, Outcome, Run, Store, TaskReport};
use fabprov::ui::report::render;
use fabprov_fleet::profiles::Floor;
use fabprov_host::facts::ports::State;
use fabprov_host::facts::{Section, Snapshot};
use fabprov_model::error::Error;
use fabprov_model::stat::Stat;
use fabprov_validate::metric::Metric;
use fabprov_validate::{Code, Conditions, Finding, Measurement, Subject};

use crate::simulated::{Fleet, bad_links};

const HOSTILE: &str = "\"'></title></pre></svg><img src=x onerror=document.title=1><script>1</script>`<img src=x>`{{ 7*7 }}\u{202e}\x1b";

fn measured(
    metric: Metric,
    subject: Subject,
    bytes: usize,
    median: f64,
    floor: f64,
) -> Measurement {
    let settings = Conditions { bytes: Some(bytes), ..Conditions::default() };
    let stat = Stat { median, spread: 0.01, samples: 9 };
    let floor = (floor > 0.0).then(|| Floor { value: floor, source: "made up".into() });
    Measurement { floor, ..Measurement::new(metric, subject, settings, stat) }
}

/// Eight rails and GPUs a host. The faults are on `node1`, and in a large fleet on a few more.
fn run_of(hosts: usize, is_faulty: bool) -> Run {
    let mut fleet = Fleet::new(hosts, 8);
    let mut bad = Vec::new();
    if is_faulty {
        fleet.facts[1].ports[6].state = State::Down;
        bad.extend((1..hosts).step_by(97).map(|host| ((host, (host + 2) % 8), 0.6)));
    }
    let mut validation = fleet.test(1, bad_links(&bad)).validation;
    let (mut run, mut noise) = (Run::default(), fastrand::Rng::with_seed(5));
    let mut near = |value: f64| value * (0.99 + 0.02 * noise.f64());
    for host in 0..hosts {
        let (name, is_bad) = (format!("node{host}"), is_faulty && host == 1);
        let gpu = |number| Subject::gpu(&name, number);
        let figures = &mut validation.measurements;
        for from in 0..8 {
            let gemm = near(if is_bad && from == 5 { 410.0 } else { 770.0 });
            figures.push(measured(Metric::Gemm, gpu(from), 1 << 27, gemm, 600.0));
            figures.push(measured(Metric::HbmCopy, gpu(from), 1 << 32, near(4280.0), 3800.0));
            for to in (0..8).filter(|to| *to != from) {
                let copy = near(if is_bad && [from, to].contains(&2) { 250.0 } else { 392.0 });
                let pair = Subject::pair(gpu(from), gpu(to));
                figures.push(measured(Metric::PeerCopy, pair, 1 << 28, copy, 335.0));
            }
        }
        let mut sweep = |metric, subject: Subject, peak: f64, floor| {
            for power in (13..=33).step_by(2) {
                let busbw = near(peak / (1.0 + f64::from(1 << 25) / (1u64 << power) as f64));
                let floor = if power == 33 { floor } else { 0.0 };
                figures.push(measured(metric, subject.clone(), 1 << power, busbw, floor));
            }
        };
        sweep(
            Metric::NodeAllReduce,
            Subject::host(&name),
            if is_bad { 300.0 } else { 478.0 },
            431.0,
        );
        if host == 0 {
            sweep(
                Metric::RingAllReduce,
                Subject::Fleet,
                if is_faulty { 235.0 } else { 385.0 },
                315.0,
            );
        }
        let mut state = Snapshot::default();
        state.add(Section::System, "kernel", if is_bad { "6.8.0-62" } else { "6.8.0-60" });
        state.add(Section::Driver, "nvidia", if is_faulty { "570.133.20" } else { "570.124.06" });
        for n in 0..8 {
            state.add(Section::Gpu, &format!("0002:00:0{n}"), "NVIDIA H200");
            state.add(Section::Port, &format!("mlx5_{n}"), "ACTIVE 400 Gb/s InfiniBand");
        }
        let after = Some(run.states.add(state));
        if is_faulty {
            validation.findings.push(Finding::new(
                Code::STACK_UNLIMITED,
                Subject::host(&name),
                "`ulimit -s` is unlimited",
            ));
        }
        run.hosts.push(HostReport { name, after, ..HostReport::default() });
    }
    if is_faulty {
        let evidence = "bf16 GEMM: 410 TFLOP/s; the floor is 600";
        validation.findings.push(Finding::new(
            Code::GPU_GEMM_SLOW,
            Subject::gpu("node1", 5),
            evidence,
        ));
    }
    validation.findings.sort_by_key(|finding| finding.severity);
    Run {
        id: 1 + u32::from(is_faulty),
        command: runs::Command::Validate,
        version: "0.1.0".into(),
        started: "2026-01-05T09:30:00Z".into(),
        seconds: 94.2,
        ending: Ending::Finished,
        validation: Some(validation),
        ..run
    }
}

fn page_of(hosts: usize) -> String {
    let (earlier, mut baseline) = (run_of(hosts, false), Baseline::default());
    assert!(baseline.learn(&earlier, false));
    let html = render(&run_of(hosts, true), Some(&earlier), &baseline).unwrap();
    keep(&format!("{hosts}.html"), &html);
    html
}

fn keep(name: &str, html: &str) {
    if let Some(folder) = std::env::var_os("REPORT_SAMPLES") {
        std::fs::write(Path::new(&folder).join(name), html).unwrap();
    }
}

/// From that heading to the next.
#[track_caller]
fn section<'a>(html: &'a str, heading: &str) -> &'a str {
    let (_, rest) = html.split_once(&format!("<h2>{heading}</h2>")).expect("the section");
    rest.split("<h2>").next().unwrap()
}

/// The heat of each cell in the first row of that name.
#[track_caller]
fn heats<'a>(section: &'a str, row: &str) -> Vec<&'a str> {
    let (_, rest) = section.split_once(&format!("<tr><th>{row}</th>")).expect("the row");
    let cells = rest.lines().next().unwrap().split("<td class=\"").skip(1);
    cells
        .map(|cell| cell.split('"').next().unwrap())
        .map(|heat| heat.strip_prefix("fair").map_or(heat, |_| "good"))
        .collect()
}

#[test]
fn two_nodes_show_every_figure_under_the_verdict_and_the_findings() {
    let html = page_of(2);
    let headings =
        html.split("<h").filter_map(|rest| rest.strip_prefix("1>").or(rest.strip_prefix("2>")));
    assert_eq!(
        Vec::from_iter(headings.map(|rest| rest.split('<').next().unwrap())),
        [
            "Fail",
            "Findings",
            "Nodes and rails",
            "GPUs",
            "GPU to GPU",
            "Bandwidth by message size",
            "Measurements",
            "What changed",
            "The hosts"
        ]
    );
    let rails = heats(section(&html, "Nodes and rails"), "node1");
    assert_eq!(rails, ["good", "good", "good", "bad", "good", "good", "dead", "good"]);
    assert_eq!(heats(section(&html, "GPUs"), "node1")[5], "bad");
    let (_, second) = section(&html, "GPU to GPU").split_once("<caption>node1").unwrap();
    assert_eq!(heats(second, "0")[..4], ["blank", "good", "bad", "good"]);
    let curves = section(&html, "Bandwidth by message size");
    for words in ["floor 431", "floor 315", "baseline 47", "slowest: node1", "8 GiB"] {
        assert!(curves.contains(words), "{words}");
    }
    assert!(section(&html, "What changed").contains("<td>570.124.06</td><td>→ 570.133.20</td>"));
}

#[test]
fn a_thousand_nodes_show_a_map_and_only_the_hosts_that_stand_out() {
    let html = page_of(1024);
    let rails = section(&html, "Nodes and rails");
    assert_eq!(rails.matches("<figure class=\"strip\">").count(), 8);
    assert_eq!(rails.matches("<tr><th>node").count(), (1..1024).step_by(97).count());
    assert_eq!(heats(rails, "node971")[973 % 8], "bad");
    assert_eq!(section(&html, "GPU to GPU").matches("<caption>").count(), 2);
    assert!(section(&html, "Findings").contains(">node[0-1023]<"));
    assert!(html.len() < 1 << 20, "{} bytes is too much to send", html.len());
}

#[test]
fn only_a_finished_run_whose_suites_and_tasks_passed_says_pass() {
    let word = |change: fn(&mut Run)| {
        let mut run = run_of(2, false);
        change(&mut run);
        let html = render(&run, None, &Baseline::default()).unwrap();
        html.split_once("<h1>").unwrap().1.split('<').next().unwrap().to_owned()
    };
    assert_eq!(word(|_| {}), "Pass");
    assert_eq!(word(|run| run.ending = Ending::Interrupted), "Incomplete");
    assert_eq!(word(|run| run.validation = None), "Applied, not validated");
    assert_eq!(word(|run| run.hosts[0].error = Some(Error::new("no route"))), "Fail");
    assert_eq!(word(|run| *run = Run::default()), "Incomplete");
}

/// Every name, value and message that a host could choose is `HOSTILE`.
fn hostile_page() -> String {
    let mut run = run_of(30, true);
    let error = Error::new("node1").with_output("node1").hint("node1");
    run.hosts[0].tasks.push(TaskReport {
        item: None,
        name: "node1".into(),
        kind: "apt".into(),
        outcome: Outcome::failed(error),
    });
    let hostile = serde_json::to_string(HOSTILE).unwrap();
    let mut json = serde_json::to_string(&run).unwrap();
    for text in [
        "node1\"",
        "mlx5_3\"",
        "made up\"",
        "NVIDIA H200\"",
        "570.133.20\"",
        "is unlimited\"",
        "0.1.0\"",
    ] {
        json = json.replace(text, &hostile[1..]);
    }
    let html = render(&serde_json::from_str(&json).unwrap(), Some(&run), &Baseline::default());
    keep("hostile.html", html.as_ref().unwrap());
    html.unwrap()
}

#[test]
fn a_host_s_text_stays_text_and_nothing_is_fetched() {
    let html = hostile_page();
    assert!(html.matches("&lt;img src=x").count() > 20 && html.contains("{{ 7*7 }}"));
    for markup in ["<img", "<script", "\"'>", "\u{202e}", "\x1b", "href=", "url(", "@import"] {
        assert!(!html.contains(markup), "{markup}");
    }
}

#[test]
fn chromium_finds_no_markup_in_a_host_s_text() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    std::fs::write(&page, hostile_page()).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args([
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    // It refuses to start as root otherwise.
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let Ok(output) = chromium.arg("--dump-dom").arg(page).output() else {
        return drop(writeln!(std::io::stderr(), "skipped: chromium is not installed"));
    };
    let dom = String::from_utf8_lossy(&output.stdout);
    assert!(dom.contains("<title>fabprov run 2: Fail</title>"), "{output:?}");
    assert!(dom.contains("<h2>The hosts</h2>"));
    // An attribute's value may be written out with its angle brackets, but an element has its own.
    assert!(!dom.contains("<img src=\"") && !dom.contains("onerror=\""));
}

#[test]
fn the_command_writes_the_last_run_or_the_one_named() {
    let folder = tempfile::tempdir().unwrap();
    let fabprov = |args: &[&str]| -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fabprov"));
        command.arg("report").args(args).current_dir(&folder).output().unwrap()
    };
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    assert_eq!(fabprov(&[]).status.code(), Some(2));

    let store = Store::beside(&folder.path().join("inventory.toml"));
    for is_faulty in [false, true] {
        let recorder = store.begin(runs::Command::Validate).unwrap();
        recorder.save(&mut run_of(2, is_faulty)).unwrap();
    }
    assert!(fabprov(&[]).status.success());
    let last = read("fabprov-report-2.html");
    assert!(last.contains("<h1>Fail</h1>") && last.contains("Since run 1"));
    let named = fabprov(&["1", "--output", "first.html", "--json"]);
    let named: serde_json::Value = serde_json::from_slice(&named.stdout).unwrap();
    assert_eq!((&named["run"], &named["path"]), (&1.into(), &"first.html".into()));
    assert!(read("first.html").contains("<h1>Pass</h1>"));
    for bad in [&["3"][..], &["--since", "3"], &["--output", "absent/report.html"]] {
        assert_eq!(fabprov(bad).status.code(), Some(2), "{bad:?}");
    }
}

pub fn page_showing(validation: fabprov_validate::Validation) -> String {
    let run = fabprov::runs::Run { validation: Some(validation), ..Default::default() };
    fabprov::ui::report::render(&run, None, &Default::default()).unwrap()
}
