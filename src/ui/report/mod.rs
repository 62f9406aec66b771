//! A run as one HTML file with no script and no outside resource.
//!
//! Rust works out what to show, and `page.html` lays it out. The template escapes every value and
//! marks none as safe, which is what keeps a host's text from becoming markup.

mod curves;
mod fabric;
mod figures;
mod findings;
mod grid;
mod state;

use std::time::Duration;

use fabprov_model::error::{Context, Result};
use fabprov_validate::{Severity, Validation, Verdict};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use super::text::count;
use crate::runs::{Baseline, Command, Ending, Run, Status};

const PAGE: &str = concat!(include_str!("head.html"), include_str!("page.html"));

#[derive(Serialize)]
struct Page {
    title: String,
    outcome: Outcome,
    about: String,
    problems: Vec<findings::Block>,
    fabric: Option<fabric::Picture>,
    soak: Vec<curves::Chart>,
    heat_map: Option<grid::Fleet>,
    gpus: Option<grid::Fleet>,
    matrices: grid::Matrices,
    figures: Vec<figures::Row>,
    curves: Vec<curves::Chart>,
    changes: Vec<state::Changes>,
    inventory: Vec<state::Item>,
}

#[derive(Serialize)]
struct Outcome {
    class: &'static str,
    word: &'static str,
    summary: String,
}

/// `earlier` is the run against which the hosts' state is compared.
pub fn render(run: &Run, earlier: Option<&Run>, baseline: &Baseline) -> Result<String> {
    let none = Validation::default();
    let validation = run.validation.as_ref().unwrap_or(&none);
    let figures = figures::Figures::new(validation, baseline);
    let command = match run.command {
        Command::Apply => "apply",
        Command::Validate => "validate",
    };
    let took = Duration::try_from_secs_f64(run.seconds.ceil()).unwrap_or_default();
    let page = Page {
        title: format!("fabprov run {}", run.id),
        outcome: outcome(run, validation),
        about: format!(
            "fabprov {} {command}, started {}, took {}",
            run.version,
            run.started,
            humantime::format_duration(took)
        ),
        problems: findings::blocks(run, validation),
        fabric: fabric::picture(validation),
        soak: validation.curves.iter().filter_map(curves::over_time).collect(),
        heat_map: grid::rails(run, validation, &figures),
        gpus: grid::gpus(run, validation, &figures),
        matrices: grid::matrices(run, &figures),
        figures: figures.rows(),
        curves: curves::charts(validation, &figures),
        changes: state::changes(run, earlier),
        inventory: state::inventory(run),
    };
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // The name's extension turns the escaping on.
    let html = environment.render_named_str("page.html", PAGE, Serde(&page));
    let html = html.context("cannot lay out the report")?;
    // These are legal in a host's output, but would hide or reorder what is around them.
    let misleads = |c: char| {
        c.is_control() && !['\n', '\t'].contains(&c)
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    Ok(html.replace(misleads, "\u{fffd}"))
}

/// The suites' verdict is not all: a task may have failed, or the run may not have ended.
fn outcome(run: &Run, validation: &Validation) -> Outcome {
    let failed_hosts = run.hosts.iter().filter(|host| host.has_failed()).count();
    let is_held = run.hosts.iter().any(|host| host.count(Status::Held) > 0);
    let verdict = run.validation.as_ref().map(|validation| validation.verdict);
    let (class, word) = match verdict {
        _ if failed_hosts > 0 || verdict == Some(Verdict::Fail) => ("fail", "Fail"),
        _ if run.ending != Ending::Finished || is_held => ("incomplete", "Incomplete"),
        Some(Verdict::Pass) => ("pass", "Pass"),
        Some(_) => ("incomplete", "Incomplete"),
        None => ("incomplete", "Applied, not validated"),
    };
    let of = |severity| validation.findings.iter().filter(|it| it.severity == severity).count();
    let some = |number: usize, text: String| (number > 0).then_some(text);
    let (failures, not_run, warnings) =
        (of(Severity::Failure), of(Severity::NotRun), of(Severity::Warning));
    let parts = [
        some(run.hosts.len(), count(run.hosts.len(), "host")),
        some(failed_hosts, format!("{failed_hosts} unreachable or with a failed task")),
        some(validation.measurements.len(), count(validation.measurements.len(), "measurement")),
        some(failures, count(failures, "failure")),
        some(not_run, format!("{} not run", count(not_run, "check"))),
        some(warnings, count(warnings, "warning")),
        match run.ending {
            Ending::Finished => None,
            Ending::Running => Some("the run has not ended yet".into()),
            Ending::Interrupted => Some("the run was interrupted".into()),
        },
    ];
    Outcome { class, word, summary: Vec::from_iter(parts.into_iter().flatten()).join(", ") }
}
