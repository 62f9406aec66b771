//! A run as metrics in Prometheus' text format.
//!
//! Every state is exported, as 0 where it does not hold, so that no series goes stale. No sample has a
//! timestamp, as node_exporter would drop the whole file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::SystemTime;

use fabprov_validate::{CheckResult, Subject, Validation, Verdict};

use super::by_host;
use crate::runs::{Run, Status, figures};

const VERDICTS: [(Verdict, &str); 3] =
    [(Verdict::Pass, "pass"), (Verdict::Fail, "fail"), (Verdict::Incomplete, "incomplete")];
const RESULTS: [(CheckResult, &str); 5] = [
    (CheckResult::Pass, "pass"),
    (CheckResult::Fail, "fail"),
    (CheckResult::NotRun, "not_run"),
    (CheckResult::Waived, "waived"),
    (CheckResult::NotApplicable, "not_applicable"),
];
const STATUSES: [(Status, &str); 4] = [
    (Status::Changed, "changed"),
    (Status::Held, "held"),
    (Status::Blocked, "blocked"),
    (Status::Failed, "failed"),
];

/// A name, with its help.
type Family = (&'static str, &'static str);

const SUCCESS: Family = ("run_success", "1 if the last run exited with 0.");
const ENDED: Family = ("run_end_timestamp_seconds", "When the last run ended.");
const HOST_VERDICT: Family = ("host_verdict", "1 for the verdict that the host got.");
const CHECK_OK: Family = (
    "check_ok",
    "1 if the check passed, was waived or does not apply; 0 if it failed or did not run.",
);
const CHECKS: Family = ("checks", "How many of a suite's checks had this result on the host.");
const TASKS: Family = ("tasks", "How many tasks of the last apply had this status on the host.");
const BANDWIDTH: Family = ("bandwidth_bytes_per_second", "A measured bandwidth.");
const LATENCY: Family = ("latency_seconds", "A measured latency.");
const COMPUTE: Family = ("compute_operations_per_second", "Measured floating-point operations.");

/// Of two samples with equal labels the first stays, as a duplicate would be an error.
#[derive(Default)]
struct Metrics(BTreeMap<Family, BTreeMap<String, f64>>);

impl Metrics {
    fn add(&mut self, family: Family, labels: &[(&str, &str)], value: impl Into<f64>) {
        let label = |(name, value): &(&str, &str)| {
            format!(
                "{name}=\"{}\"",
                value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
            )
        };
        let labels = Vec::from_iter(labels.iter().map(label)).join(",");
        self.0.entry(family).or_default().entry(labels).or_insert(value.into());
    }

    fn add_checks(&mut self, validation: &Validation) {
        for (host, own) in &validation.verdicts {
            for (verdict, name) in VERDICTS {
                self.add(HOST_VERDICT, &[("host", host), ("verdict", name)], *own == verdict);
            }
        }
        let mut results = BTreeMap::<_, Vec<_>>::new();
        for ((suite, host, check), row) in by_host::worst(validation) {
            let is_ok = ![CheckResult::Fail, CheckResult::NotRun].contains(&row.result);
            self.add(CHECK_OK, &[("host", host), ("suite", suite), ("check", check)], is_ok);
            results.entry((suite, host)).or_default().push(row.result);
        }
        for ((suite, host), own) in results {
            for (result, name) in RESULTS {
                let count = own.iter().filter(|it| **it == result).count() as f64;
                self.add(CHECKS, &[("host", host), ("suite", suite), ("result", name)], count);
            }
        }
    }

    fn add_figures(&mut self, validation: &Validation) {
        for (key, measurement) in figures(validation) {
            let (family, scale) = match key.metric.unit() {
                "GB/s" => (BANDWIDTH, 1e9),
                "Gb/s" => (BANDWIDTH, 1e9 / 8.0),
                "TFLOP/s" => (COMPUTE, 1e12),
                _ => (LATENCY, 1e-6),
            };
            // A peer differs from run to run, and would make a new series each time.
            let subject = match &key.subject {
                Subject::Pair { from, .. } => from,
                other => other,
            };
            let part = match subject {
                Subject::Gpu { gpu, .. } => format!("gpu{gpu}"),
                Subject::Port { port, .. } | Subject::Rail { port, .. } => port.clone(),
                _ => String::new(),
            };
            let (host, metric) = (subject.host_name().unwrap_or(by_host::FABRIC), key.metric.key());
            let labels = [
                ("host", host),
                ("part", &part),
                ("metric", &metric),
                ("test", &measurement.label()),
            ];
            self.add(family, &labels, measurement.stat.median * scale);
        }
    }
}

pub fn render(run: &Run) -> String {
    let mut metrics = Metrics::default();
    metrics.add(SUCCESS, &[], run.exit_code == Some(0));
    metrics.add(ENDED, &[], SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as f64);
    for host in run.hosts.iter().filter(|host| !host.tasks.is_empty()) {
        for (status, name) in STATUSES {
            metrics.add(
                TASKS,
                &[("host", &host.name), ("status", name)],
                host.count(status) as f64,
            );
        }
    }
    if let Some(validation) = &run.validation {
        metrics.add_checks(validation);
        metrics.add_figures(validation);
    }
    let mut text = String::new();
    for ((name, help), samples) in metrics.0 {
        let _ = writeln!(text, "# HELP fabprov_{name} {help}\n# TYPE fabprov_{name} gauge");
        for (labels, value) in samples {
            let _ = writeln!(text, "fabprov_{name}{{{labels}}} {value}");
        }
    }
    text
}
