//! A validation as text: the findings, the figures, the checks, then the verdict.

use std::collections::BTreeMap;
use std::fmt::Write;

use console::style;
use fabprov_model::bench::gpu::Telemetry;
use fabprov_model::stat::{quantile, sorted};
use fabprov_validate::metric::Metric;
use fabprov_validate::{
    Detail, Finding, Measurement, Sensors, Severity, Subject, Validation, Verdict, figure, scaled,
    size,
};

use super::subjects::fold;
use super::text::count;

/// Past these, a block names the rest without their evidence. `--json` has it all.
const PATHS_SHOWN: usize = 8;
const LINES_SHOWN: usize = 24;

pub fn render(validation: &Validation) -> String {
    let sections = [
        blocks(&validation.findings),
        figures(&validation.measurements) + &sensors(&validation.sensors),
        super::coverage::render(validation) + &verdict(validation),
    ];
    let sections: Vec<_> = sections.into_iter().filter(|section| !section.is_empty()).collect();
    sections.join("\n")
}

/// A row for each metric, over all its subjects. Of a sweep of sizes, only the largest shows.
fn figures(measurements: &[Measurement]) -> String {
    let mut alike = BTreeMap::<(Metric, String), BTreeMap<&Subject, &Measurement>>::new();
    for measurement in measurements {
        let row = alike.entry((measurement.metric, measurement.label())).or_default();
        row.insert(&measurement.subject, measurement);
    }
    let rows = alike.into_iter().filter_map(|((metric, label), subjects)| {
        let values = sorted(subjects.values().map(|measurement| measurement.stat.median));
        let (first, low, high) = (subjects.values().next()?, values.first()?, values.last()?);
        let (scale, unit) = scaled(*high, metric.unit());
        let range = match values.len() {
            1 if metric == Metric::RdmaLatencyP99 || first.stat.samples == 1 => String::new(),
            1 => format!("±{:.1}%", first.stat.spread * 50.0),
            _ => format!("{} to {}", figure(low * scale), figure(high * scale)),
        };
        let bound = if metric.lower_is_better() { "ceiling" } else { "floor" };
        let floor =
            first.floor.as_ref().map(|floor| format!("{bound} {}", figure(floor.value * scale)));
        let value = format!("{} {unit}", figure(quantile(&values, 0.5) * scale));
        Some([label, value, range, floor.unwrap_or_default(), note(first)])
    });
    table(&rows.collect::<Vec<_>>())
}

fn note(measurement: &Measurement) -> String {
    let bytes = measurement.settings.bytes.map(size).unwrap_or_default();
    match &measurement.detail {
        Some(Detail::Gpu { bytes_tested, .. }) if bytes.is_empty() => size(*bytes_tested),
        Some(Detail::Collective { algbw, .. } | Detail::TableRow { algbw, .. }) => {
            format!("at {bytes}, algbw {}", figure(*algbw))
        }
        Some(Detail::RdmaWrite { registration: Some(registration), .. }) => {
            registration.to_string()
        }
        Some(Detail::RdmaWrite { in_flight, .. }) => {
            format!("{} messages", size(in_flight.message_bytes))
        }
        _ => String::new(),
    }
}

fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..N).map(|column| width(column).unwrap_or(0)).collect();
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}"));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    });
    lines.collect()
}

/// The worst reading of any GPU.
fn sensors(sensors: &[Sensors]) -> String {
    let values = |read: fn(&Telemetry) -> Option<u32>| {
        sensors.iter().filter_map(move |gpu| read(&gpu.telemetry))
    };
    let link = values(|gpu| gpu.pcie_generation).min().zip(values(|gpu| gpu.pcie_width).min());
    let parts = [
        values(|gpu| gpu.lowest_sm_mhz).min().map(|mhz| format!("SM clock down to {mhz} MHz")),
        values(|gpu| gpu.highest_celsius).max().map(|celsius| format!("up to {celsius} °C")),
        values(|gpu| gpu.highest_watts).max().map(|watts| format!("up to {watts} W")),
        link.map(|(generation, width)| format!("PCIe Gen{generation} x{width}")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() { String::new() } else { format!("  Under load: {}\n", parts.join(", ")) }
}

/// Findings that share their advice share a block, and those that share their evidence a line.
pub fn blocks(findings: &[Finding]) -> String {
    let mut blocks = BTreeMap::<_, Vec<&Finding>>::new();
    let mut first_seen = BTreeMap::new();
    for (position, finding) in findings.iter().enumerate() {
        let Finding { severity, code, cause, fix, .. } = finding;
        let order = *first_seen.entry((severity, code)).or_insert(position);
        blocks.entry((severity, order, code, cause, fix)).or_default().push(finding);
    }
    let blocks = blocks.into_iter().map(|((severity, _, code, cause, fix), findings)| {
        let heading = match severity {
            Severity::Failure => style("FAIL").red(),
            Severity::NotRun => style("NOT RUN").yellow(),
            Severity::Warning => style("WARNING").yellow(),
        };
        let mut text = format!("{} {}\n", heading.bold(), code.id());
        let lines = evidence_lines(&findings);
        let output = findings.iter().find_map(|finding| finding.output.as_deref());
        let lines = (lines.into_iter())
            .chain(output.unwrap_or_default().lines().map(|line| format!("| {line}")))
            .chain([format!("cause: {cause}"), format!("fix:   {fix}")]);
        for line in lines {
            // Some of it is a host's text, which must not drive the terminal.
            let _ = writeln!(text, "  {}", line.replace(char::is_control, " "));
        }
        text
    });
    blocks.collect::<Vec<_>>().join("\n")
}

fn evidence_lines(findings: &[&Finding]) -> Vec<String> {
    let mut subjects = BTreeMap::<String, Vec<&Subject>>::new();
    for finding in findings {
        subjects.entry(finding.full_evidence()).or_default().push(&finding.subject);
    }
    let mut groups: Vec<_> = subjects.into_iter().map(|(evidence, who)| (who, evidence)).collect();
    groups.sort_by_cached_key(|(who, _)| (who[0].host_name().map(str::len), who.clone()));
    let rest = groups.split_off(LINES_SHOWN.min(groups.len()));
    let mut lines = Vec::new();
    for (subjects, evidence) in groups {
        lines.push(format!("{}: {evidence}", fold(&subjects)));
        match subjects[..] {
            [Subject::Paths { paths }] if paths.len() > 1 && paths[0].host_name().is_some() => {
                lines.push(fold(paths))
            }
            [Subject::Paths { paths }] if paths.len() > 1 && !paths[0].hosts().is_empty() => {
                lines
                    .push(format!("the slowest: {}", fold(&paths[..PATHS_SHOWN.min(paths.len())])));
            }
            _ => {}
        }
    }
    let rest: Vec<_> = rest.into_iter().flat_map(|(subjects, _)| subjects).collect();
    lines.extend(
        (!rest.is_empty()).then(|| format!("also {}; --json has their details", fold(&rest))),
    );
    lines
}

fn verdict(validation: &Validation) -> String {
    let word = match validation.verdict {
        Verdict::Pass => style("pass").green(),
        Verdict::Fail => style("fail").red(),
        Verdict::Incomplete => style("incomplete").yellow(),
    };
    let hosts = match validation.verdicts.len() {
        0 => String::new(),
        all => {
            let good = validation.verdicts.values().filter(|it| **it == Verdict::Pass).count();
            format!(", {good} of {} good", count(all, "host"))
        }
    };
    let warnings = validation.findings.iter().filter(|it| it.severity == Severity::Warning).count();
    let warnings =
        if warnings > 0 { format!(", {}", count(warnings, "warning")) } else { String::new() };
    let suites: Vec<_> = validation.suites.iter().map(|suite| suite.name()).collect();
    let suites =
        if suites.is_empty() { String::new() } else { format!(" ({})", suites.join(", ")) };
    format!("Verdict: {}{hosts}{warnings}{suites}\n", word.bold())
}
