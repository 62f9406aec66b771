//! The log readers, on logs that these tests write in each format.

mod causes;
mod command;
mod deepep;
mod nccl;
mod properties;
pub mod written;

use std::path::Path;

use fabprov_fleet::profiles::Catalog;
use fabprov_validate::logs::{LowLatencyPath, Reader, Standard};
use fabprov_validate::metric::Metric;
use fabprov_validate::{Floors, Subject, Validation};

fn judge_on_path(log: &str, profile: Option<&str>, path: Option<LowLatencyPath>) -> Validation {
    static CATALOG: std::sync::LazyLock<Catalog> =
        std::sync::LazyLock::new(|| Catalog::load(Path::new("/nonexistent")).unwrap());
    let profile = profile.map(|name| CATALOG.get(name).unwrap());
    let reader = Reader::read(log.as_bytes(), "the log").unwrap_or_default();
    let floors = Floors::default();
    let standard = Standard::new(Subject::Log, profile, &floors);
    reader.judge(&Standard { catalog: Some(&CATALOG), path, ..standard })
}

fn judge(log: &str, profile: Option<&str>) -> Validation {
    judge_on_path(log, profile, None)
}

/// The verdict and the codes, as in `Fail: nccl-slow log-unchecked`.
fn outcome(found: &Validation) -> String {
    let mut codes: Vec<_> = found.findings.iter().map(|finding| finding.code.id()).collect();
    codes.dedup();
    format!("{:?}: {}", found.verdict, codes.join(" ")).trim_end_matches([':', ' ']).to_owned()
}

/// At the largest size, where there are several.
fn value(found: &Validation, metric: Metric) -> Option<f64> {
    let measurement = found.measurements.iter().rfind(|measurement| measurement.metric == metric);
    measurement.map(|measurement| measurement.stat.median)
}
