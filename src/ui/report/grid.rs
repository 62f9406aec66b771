//! The heat maps: node × rail, node × GPU, and GPU × GPU.
//!
//! A small fleet gets a table with every figure. A large one gets a map with a dot for each, and a
//! table of its worst hosts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fabprov_validate::metric::Metric;
use fabprov_validate::{Measurement, Severity, Subject, Validation, figure};
use serde::Serialize;

use super::figures::{Figures, median};
use crate::runs::Run;

const ROWS_SHOWN: usize = 24;
const HOSTS_A_STRIP: usize = 128;
const MATRICES_SHOWN: usize = 6;

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Heat {
    /// Under half its floor, or failed with no figure.
    Dead,
    Bad,
    Low,
    Blank,
    Fair,
    Good,
}

#[derive(Clone, Serialize)]
struct Cell {
    heat: Heat,
    text: String,
    about: String,
}

#[derive(Serialize)]
struct Table {
    caption: String,
    columns: Vec<String>,
    rows: Vec<(String, Vec<Cell>)>,
}

#[derive(Serialize)]
pub struct Fleet {
    about: String,
    strips: Vec<Strip>,
    table: Table,
}

#[derive(Serialize)]
struct Strip {
    caption: String,
    dots: Vec<Dot>,
}

/// Or several alike, side by side.
#[derive(Serialize)]
struct Dot {
    x: usize,
    y: usize,
    width: usize,
    heat: Heat,
    about: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Matrices {
    tables: Vec<Table>,
    left_out: usize,
}

/// By host, then by column.
type Cells<'a, C> = HashMap<&'a str, BTreeMap<C, Cell>>;

impl Cell {
    fn blank() -> Self {
        Self { heat: Heat::Blank, text: "–".into(), about: "no measurement".into() }
    }

    fn of(measurement: &Measurement, fleet_median: f64) -> Self {
        let value = measurement.stat.median;
        let heat = match (measurement.score(), value / fleet_median) {
            (Some(..0.5), _) => Heat::Dead,
            (Some(..1.0), _) => Heat::Bad,
            (_, ..0.95) => Heat::Low,
            (_, ..0.98) => Heat::Fair,
            _ => Heat::Good,
        };
        let limit = measurement.limit().map(|limit| format!("; {limit}")).unwrap_or_default();
        let (text, unit) = (figure(value), measurement.metric.unit());
        Self { heat, about: format!("{}: {text} {unit}{limit}", measurement.label()), text }
    }
}

/// A figure alone can look fine: a port may be slow only as a receiver, or give wrong data.
fn mark_failures<'a, C: Ord>(
    cells: &mut Cells<'a, C>,
    validation: &'a Validation,
    place: impl Fn(&'a Subject) -> Option<(&'a str, C)>,
) {
    for finding in validation.findings.iter().filter(|it| it.severity == Severity::Failure) {
        let Some((host, column)) = place(&finding.subject) else { continue };
        let dead = Cell { heat: Heat::Dead, text: "✕".into(), about: String::new() };
        let cell = cells.entry(host).or_default().entry(column).or_insert(dead);
        cell.heat = cell.heat.min(Heat::Bad);
        cell.about = format!("{}: {}", finding.code.id(), finding.evidence);
    }
}

pub fn rails(run: &Run, validation: &Validation, figures: &Figures) -> Option<Fleet> {
    // In natural order: `mlx5_2` is shorter than `mlx5_10`.
    fn place(subject: &Subject) -> Option<(&str, (usize, &str))> {
        let Subject::Port { host, port } = subject else { return None };
        Some((host, (port.len(), port)))
    }
    let mut cells = Cells::new();
    // GPU memory comes later, so it wins where there is both.
    for metric in [Metric::RdmaWriteHost, Metric::RdmaWriteGpu] {
        let kinds = figures.kinds.iter().filter(|((own, how), _)| *own == metric && !how.loopback);
        for (_, kind) in kinds {
            for (subject, measurement) in &kind.members {
                let Some((host, port)) = place(subject) else { continue };
                cells.entry(host).or_default().insert(port, Cell::of(measurement, kind.median));
            }
        }
    }
    (!cells.is_empty()).then_some(())?;
    mark_failures(&mut cells, validation, place);
    let about = "RDMA write from each port in Gb/s, at its best with any peer: \
                 from GPU memory where that was tested, else from host memory.";
    Some(Fleet::new(run, &cells, about, |(_, port)| (*port).to_owned()))
}

pub fn gpus(run: &Run, validation: &Validation, figures: &Figures) -> Option<Fleet> {
    fn place(subject: &Subject) -> Option<(&str, usize)> {
        let Subject::Gpu { host, gpu } = subject else { return None };
        Some((host, *gpu))
    }
    let mut weakest = BTreeMap::<(&str, usize), (f64, Cell)>::new();
    for kind in figures.kinds.values() {
        for (subject, measurement) in &kind.members {
            let Some(gpu) = place(subject) else { continue };
            let share = measurement.score().unwrap_or(measurement.stat.median / kind.median);
            // Rounded down, so that a miss never reads as 100%.
            let text = format!("{}%", (share * 100.0).floor());
            let cell = Cell { text, ..Cell::of(measurement, kind.median) };
            let is_weaker = |(known, old): &(f64, Cell)| {
                (cell.heat.min(Heat::Blank), share) < (old.heat.min(Heat::Blank), *known)
            };
            if weakest.get(&gpu).is_none_or(is_weaker) {
                weakest.insert(gpu, (share, cell));
            }
        }
    }
    (!weakest.is_empty()).then_some(())?;
    let mut cells = Cells::new();
    for ((host, gpu), (_, cell)) in weakest {
        cells.entry(host).or_default().insert(gpu, cell);
    }
    mark_failures(&mut cells, validation, place);
    let about = "Each GPU's worst measurement, in percent of its floor, or of the fleet's median \
                 where there is no floor.";
    Some(Fleet::new(run, &cells, about, |gpu| format!("GPU {gpu}")))
}

impl Fleet {
    fn new<C: Ord>(run: &Run, cells: &Cells<C>, about: &str, name: impl Fn(&C) -> String) -> Self {
        let columns: BTreeSet<_> = cells.values().flat_map(BTreeMap::keys).collect();
        let row = |host: &str| {
            let cell = |column: &&C| cells.get(host).and_then(|own| own.get(column)).cloned();
            let own = columns.iter().map(|column| cell(column).unwrap_or_else(Cell::blank));
            (host.to_owned(), Vec::from_iter(own))
        };
        let mut rows: Vec<_> = run.hosts.iter().map(|host| row(&host.name)).collect();
        let columns: Vec<_> = columns.iter().map(|column| name(column)).collect();
        let (mut strips, mut caption) = (Vec::new(), String::new());
        if rows.len() > ROWS_SHOWN {
            strips.extend(rows.chunks(HOSTS_A_STRIP).map(|rows| Strip::new(rows, &columns)));
            let worst = |(_, cells): &(String, Vec<Cell>)| cells.iter().map(|it| it.heat).min();
            rows.retain(|row| worst(row) < Some(Heat::Fair));
            rows.sort_by_key(worst);
            caption = match rows.len() {
                0 => "No host stands out.".into(),
                1..=ROWS_SHOWN => "The hosts that stand out".into(),
                all => format!("The worst {ROWS_SHOWN} of the {all} hosts that stand out"),
            };
            rows.truncate(ROWS_SHOWN);
        }
        Self { about: about.into(), strips, table: Table { caption, columns, rows } }
    }
}

impl Strip {
    /// Hosts run along it, so that a rail is a line.
    fn new(rows: &[(String, Vec<Cell>)], columns: &[String]) -> Self {
        let mut dots = Vec::<Dot>::new();
        for (y, column) in columns.iter().enumerate() {
            for (x, (host, cells)) in rows.iter().enumerate() {
                let Cell { heat, about, .. } = &cells[y];
                let about = (*heat < Heat::Blank).then(|| format!("{host} {column}. {about}"));
                match dots.last_mut() {
                    Some(dot) if (dot.y, dot.heat) == (y, *heat) && about.is_none() => {
                        dot.width += 1
                    }
                    _ => dots.push(Dot { x, y, width: 1, heat: *heat, about }),
                }
            }
        }
        let [first, last] = [rows.first(), rows.last()].map(|row| row.map_or("", |(host, _)| host));
        Self { caption: format!("{first} to {last}"), dots }
    }
}

pub fn matrices(run: &Run, figures: &Figures) -> Matrices {
    let mut cells = Cells::<(usize, usize)>::new();
    let mut fleet = BTreeMap::<(usize, usize), Vec<&Measurement>>::new();
    let kinds = figures.kinds.iter().filter(|((metric, _), _)| *metric == Metric::PeerCopy);
    for (subject, measurement) in kinds.flat_map(|(_, kind)| &kind.members) {
        if let Some((_, pair)) = gpu_pair(subject) {
            fleet.entry(pair).or_default().push(measurement);
        }
    }
    let mut usual = BTreeMap::new();
    for (pair, measurements) in &fleet {
        // A pair is compared with itself: on PCIe, near and far pairs differ by design.
        let middle = median(measurements.iter().map(|it| it.stat.median)).unwrap_or(0.0);
        for measurement in measurements {
            let Some((host, _)) = gpu_pair(&measurement.subject) else { continue };
            cells.entry(host).or_default().insert(*pair, Cell::of(measurement, middle));
        }
        let mut typical = measurements[0].clone();
        typical.stat.median = middle;
        usual.insert(*pair, Cell::of(&typical, middle));
    }
    let gpus: BTreeSet<_> = fleet.keys().flat_map(|(from, to)| [*from, *to]).collect();
    let table = |caption: &str, cells: &BTreeMap<(usize, usize), Cell>| {
        let cell = |pair| cells.get(&pair).cloned().unwrap_or_else(Cell::blank);
        let row = |&from| (format!("{from}"), gpus.iter().map(|&to| cell((from, to))).collect());
        let columns = gpus.iter().map(usize::to_string).collect();
        Table { caption: caption.into(), columns, rows: gpus.iter().map(row).collect() }
    };
    let hosts = run.hosts.iter().filter_map(|host| cells.get_key_value(host.name.as_str()));
    let (mut hosts, mut tables) = (Vec::from_iter(hosts), Vec::new());
    if hosts.len() > MATRICES_SHOWN {
        tables.push(table(&format!("The median of {} hosts", hosts.len()), &usual));
        let worst = |cells: &BTreeMap<_, Cell>| cells.values().map(|cell| cell.heat).min();
        hosts.retain(|(_, cells)| worst(cells) < Some(Heat::Blank));
        hosts.sort_by_key(|(_, cells)| worst(cells));
    }
    let room = MATRICES_SHOWN - tables.len();
    tables.extend(hosts.iter().take(room).map(|(host, cells)| table(host, cells)));
    Matrices { tables, left_out: hosts.len().saturating_sub(room) }
}

fn gpu_pair(subject: &Subject) -> Option<(&str, (usize, usize))> {
    let Subject::Pair { from, to } = subject else { return None };
    match (&**from, &**to) {
        (Subject::Gpu { host, gpu: from }, Subject::Gpu { gpu: to, .. }) => {
            Some((host, (*from, *to)))
        }
        _ => None,
    }
}
