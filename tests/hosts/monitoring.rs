//! `--prometheus` as the real node_exporter serves it, and `--junit` as junitparser reads it.

use std::path::Path;
use std::process::Stdio;

use crate::lab::{HEALTH_WITHOUT_GPUS, Lab, say_skipped};

/// `make test` unpacks them there.
const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/usr");
const READ_JUNIT: &str = "
import junitparser
for suite in junitparser.JUnitXml.fromfile('junit.xml'):
    for case in suite:
        if case.name.endswith(('intact', 'unsure', 'connect')):
            print(case.classname, case.name, *[f'{type(it).__name__}: {it.message}'[:48] for it in case.result])
";
const SCRAPE: &str = "
import time, urllib.request
for _ in range(200):
    try:
        print(urllib.request.urlopen('http://127.0.0.1:9100/metrics').read().decode())
        break
    except OSError:
        time.sleep(0.1)
";

#[test]
fn what_failed_or_did_not_run_never_looks_like_success() {
    let Some(lab) = Lab::hosts(3) else { return };
    if !Path::new(TOOLS).exists() {
        return say_skipped(
            "node_exporter and junitparser are not unpacked; `make test` does that",
        );
    }
    let unsure = r#"checks."is \"un\\sure".run = 'true'
        checks.unsure.run = 'printf "<&\001>"; test $(hostname) = node1 || exit 77'"#;
    lab.inventory(&format!("{HEALTH_WITHOUT_GPUS}\n{unsure}"));
    lab.host(1).sh("touch /etc/broken");
    lab.host(3).sh("kill $(cat /run/sshd.pid)");
    let flags = ["--prometheus", "metrics/fabprov.prom", "--junit", "junit.xml"];
    lab.fabprov(&[&["validate", "--suite", "health"][..], &flags].concat()).expect_code(1);

    let python = |script: &str| {
        let mut python = lab.program("python3");
        python
            .env("PYTHONPATH", format!("{TOOLS}/lib/python3/dist-packages"))
            .args(["-Bc", script]);
        crate::lab::Run::from(python.output().unwrap()).expect_code(0)
    };
    python(READ_JUNIT).says(&[
        "node1 health.checks.intact Failure: site-check-failed\n",
        "node1 health.checks.unsure\n",
        "node2 health.checks.unsure Error: not run: it exited with 77: <&\u{fffd}>\n",
        "node3 connect Error",
    ]);

    let mut exporter = lab.program(&format!("{TOOLS}/bin/prometheus-node-exporter"));
    exporter.args(["--web.listen-address=127.0.0.1:9100", "--collector.disable-defaults"]);
    exporter.args(["--collector.textfile", "--collector.textfile.directory=metrics"]);
    let mut exporter = exporter.stderr(Stdio::null()).spawn().unwrap();
    let scraped = python(SCRAPE);
    exporter.kill().and_then(|()| exporter.wait()).unwrap();
    scraped.says(&[
        "node_textfile_scrape_error 0\n",
        "fabprov_run_success 0\n",
        "fabprov_host_verdict{host=\"node2\",verdict=\"pass\"} 0\n",
        "fabprov_host_verdict{host=\"node3\",verdict=\"pass\"} 0\n",
        "fabprov_check_ok{check=\"checks.unsure\",host=\"node1\",suite=\"health\"} 1\n",
        "fabprov_check_ok{check=\"checks.unsure\",host=\"node2\",suite=\"health\"} 0\n",
    ]);
}
