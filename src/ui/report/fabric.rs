//! The fabric as rows of switches, with the faulty parts marked.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_validate::fabric::Graph;
use fabprov_validate::{Severity, Subject, Validation};
use serde::Serialize;

const WIDTH: f64 = 1040.0;
const ROW: f64 = 90.0;
/// More healthy links would be a grey smear, and more names would overlap.
const MOST_LINKS: usize = 160;
const MOST_NAMES_IN_A_ROW: usize = 8;
const MOST_MARKS: usize = 40;

#[derive(Serialize)]
pub struct Picture {
    about: String,
    height: f64,
    switches: Vec<Switch>,
    lines: Vec<Line>,
    /// Numbered in the picture, and named under it.
    marks: Vec<(f64, f64, String)>,
}

#[derive(Serialize)]
struct Switch {
    x: f64,
    y: f64,
    width: f64,
    name: String,
    is_named: bool,
    is_faulty: bool,
}

#[derive(Serialize)]
struct Line {
    ends: [(f64, f64); 2],
    is_faulty: bool,
}

pub fn picture(validation: &Validation) -> Option<Picture> {
    let map = validation.fabric.as_ref().filter(|map| !map.cables.is_empty())?;
    let graph = Graph::of(map);
    let (top, islands) = (*graph.tiers.iter().max()?, graph.islands(usize::MAX));
    let mut rows = BTreeMap::<usize, Vec<usize>>::new();
    graph
        .tiers
        .iter()
        .enumerate()
        .for_each(|(switch, tier)| rows.entry(*tier).or_default().push(switch));
    let mut switches = BTreeMap::new();
    for (tier, mut row) in rows {
        row.sort_by_key(|it| (islands[*it], graph.names[*it].len(), graph.names[*it]));
        let (step, y, is_named) = (
            WIDTH / row.len() as f64,
            24.0 + ROW * (top - tier) as f64,
            row.len() <= MOST_NAMES_IN_A_ROW,
        );
        for (index, switch) in row.into_iter().enumerate() {
            let (x, name) =
                ((10.0 * step * (index as f64 + 0.5)).round() / 10.0, graph.names[switch].into());
            switches.insert(
                switch,
                Switch { x, y, width: (0.75 * step).min(60.0), name, is_named, is_faulty: false },
            );
        }
    }
    let places: BTreeMap<_, _> =
        switches.iter().map(|(switch, it)| (*switch, (it.x, it.y))).collect();
    let named = |name: &str| graph.names.iter().position(|it| *it == name);
    let switch_of = |subject: &Subject| match subject {
        Subject::Switch { switch } | Subject::SwitchPort { switch, .. } => named(switch),
        _ => None,
    };
    let joined: BTreeSet<_> = graph.links.iter().map(|link| link.ends.map(|end| end.0)).collect();
    let healthy = joined.iter().filter(|_| joined.len() <= MOST_LINKS);
    let mut lines: Vec<_> =
        healthy.map(|ends| Line { ends: ends.map(|it| places[&it]), is_faulty: false }).collect();
    let (mut marks, mut marked) = (Vec::new(), BTreeSet::new());
    let faults = validation.findings.iter().filter(|it| it.severity != Severity::Warning);
    for finding in faults.filter(|it| marked.insert(&it.subject)) {
        let leaf = finding.switch.as_ref().and_then(|end| named(&end.switch));
        let ends = match (&finding.subject, switch_of(&finding.subject), leaf) {
            (Subject::Pair { from, to }, ..) => {
                switch_of(from).zip(switch_of(to)).map(|(a, b)| [places[&a], places[&b]])
            }
            (_, Some(switch), _) => {
                switches.entry(switch).and_modify(|it| it.is_faulty = true);
                Some([places[&switch], (places[&switch].0, places[&switch].1 - 28.0)])
            }
            (_, _, leaf) => {
                leaf.map(|leaf| [places[&leaf], (places[&leaf].0, places[&leaf].1 + 70.0)])
            }
        };
        let Some(ends @ [a, b]) = ends else { continue };
        lines.push(Line { ends, is_faulty: true });
        let end = finding.switch.as_ref().map(|end| format!(", {end}")).unwrap_or_default();
        marks.push((
            (a.0 + b.0) / 2.0,
            (a.1 + b.1) / 2.0,
            format!("{}: {}{end}", finding.code.id(), finding.subject),
        ));
    }
    let mut about = crate::ui::fabric::summary(map).lines().last()?.to_owned()
        + " Leaves are in the bottom row.";
    if joined.len() > MOST_LINKS {
        about += " Only faulty links are drawn.";
    }
    if marks.len() > MOST_MARKS {
        about += &format!(" The first {MOST_MARKS} of {} faults are numbered.", marks.len());
    }
    marks.truncate(MOST_MARKS);
    Some(Picture {
        about,
        height: 104.0 + ROW * top as f64,
        switches: switches.into_values().collect(),
        lines,
        marks,
    })
}
