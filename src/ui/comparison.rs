//! State before against after, and figures of two runs, as text.

use std::fmt::Write;

use console::style;
use fabprov_host::facts::Section;

use super::text::{by_hosts, count, heading, printable};
use crate::runs::{Comparison, Difference, FigureChange};

/// A first install brings hundreds of packages. `--json` has them all.
const NAMES_SHOWN: usize = 12;
const FIGURES_SHOWN: usize = 40;

pub(super) fn label(section: Section) -> &'static str {
    match section {
        Section::System => "system",
        Section::Driver => "driver",
        Section::Parameter => "parameter",
        Section::Module => "module",
        Section::Gpu => "GPU",
        Section::Port => "port",
        Section::Package => "package",
        Section::Python => "python",
        Section::Checkout => "checkout",
    }
}

fn section_lines(differences: &[&Difference]) -> Vec<String> {
    let is_listed = |it: &&Difference| {
        matches!(it.section, Section::Package | Section::Module)
            && it.before.is_none() != it.after.is_none()
    };
    let (listed, changed): (Vec<&Difference>, Vec<_>) =
        differences.iter().partition(|it| is_listed(it));
    let mut lines: Vec<_> = changed.iter().map(ToString::to_string).collect();
    for (verb, is_new) in [("added", true), ("removed", false)] {
        let names: Vec<_> = listed
            .iter()
            .filter(|it| it.before.is_none() == is_new)
            .map(|it| it.name.as_str())
            .collect();
        lines.extend(match names.len() {
            0 => None,
            1..=NAMES_SHOWN => Some(format!("{verb} {}", names.join(", "))),
            all => Some(format!(
                "{verb} {} and {} more",
                names[..NAMES_SHOWN / 2].join(", "),
                all - NAMES_SHOWN / 2
            )),
        });
    }
    lines
}

/// Empty if nothing differs.
pub fn state<'a>(hosts: impl IntoIterator<Item = (&'a String, &'a Vec<Difference>)>) -> String {
    let all = hosts
        .into_iter()
        .flat_map(|(host, differences)| differences.iter().map(move |it| (host.as_str(), it)));
    let mut text = String::new();
    for (hosts, differences) in by_hosts(all) {
        text += &heading(&hosts);
        for section in differences.chunk_by(|a, b| a.section == b.section) {
            for line in section_lines(section) {
                let _ = writeln!(text, "  {:10}{}", label(section[0].section), printable(&line));
            }
        }
    }
    text
}

fn figure(change: &FigureChange) -> String {
    let verdict = match (change.regressed, change.improved) {
        (true, _) => style("worse ").red().bold(),
        (_, true) => style("better").green(),
        _ => style("same  ").dim(),
    };
    format!("  {verdict} {}: {change}\n", printable(&change.key.subject.to_string()))
}

pub fn render(comparison: &Comparison) -> String {
    let mut figures: Vec<_> = comparison.figures.iter().collect();
    figures.sort_by_key(|change| (!change.regressed, !change.improved));
    let mut text: String =
        figures.iter().take(FIGURES_SHOWN).map(|change| figure(change)).collect();
    if figures.len() > FIGURES_SHOWN {
        let _ = writeln!(text, "  and {} more; --json has them all", figures.len() - FIGURES_SHOWN);
    }
    let state = state(&comparison.state);
    let worse = figures.iter().filter(|change| change.regressed).count();
    let differing = comparison.state.values().filter(|differences| !differences.is_empty()).count();
    let mut summary = format!("{} compared, {worse} worse", count(figures.len(), "measurement"));
    if comparison.unmatched > 0 {
        summary += &format!("; {} on one side only", comparison.unmatched);
    }
    if !comparison.state.is_empty() {
        summary += &format!(
            "; the state differs on {differing} of {}",
            count(comparison.state.len(), "host")
        );
    }
    let cables = comparison
        .cables
        .iter()
        .map(|it| format!("  cable of {}: {} → {}\n", it.end, it.before, it.after));
    let parts: Vec<_> = [text, printable(&cables.collect::<String>()), state, summary + "\n"]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect();
    parts.join("\n")
}
