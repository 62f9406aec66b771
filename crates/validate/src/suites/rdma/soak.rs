//! Keeps the links loaded for a long time, with their data checked as it arrives.
//!
//! It repeats pairs that have passed, so each has a speed of its own to keep.

use std::collections::BTreeSet;
use std::time::Duration;

use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::rdma::Changes;
use fabprov_model::stat::{quantile, sorted};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::members::Member;
use super::readings::PathReadings;
use super::round::Path;
use super::score::write_floor;
use super::settings::Settings;
use crate::results::{Code, Curve, Finding, Sheet, Subject, figure};
use crate::suite::{Context, stretch_of};

pub const BURN: &str = "burn";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Soak {
    pub paths: Vec<Soaked>,
    pub is_finished: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Soaked {
    pub path: PathReadings,
    /// What it has to keep up, by its floor and by what it did before.
    pub expected: f64,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub seconds: f64,
    pub gbps: f64,
    pub faults: Faults,
    /// Of both ends, since the soak began.
    pub link_downs: u64,
    pub symbol_errors: u64,
}

/// Sets of pairs that run together. A port that is left over in one has its turn in the next.
fn turns<'a>(passed: &[&'a PathReadings]) -> Vec<Vec<&'a PathReadings>> {
    let ends = |path: &PathReadings| [path.ends.0, path.ends.1];
    let (mut waiting, mut turns) =
        (BTreeSet::from_iter(passed.iter().flat_map(|it| ends(it))), Vec::new());
    while !waiting.is_empty() {
        let (mut turn, mut taken) = (passed.to_vec(), BTreeSet::new());
        turn.sort_by_key(|path| ends(path).iter().filter(|port| !waiting.contains(port)).count());
        turn.retain(|path| {
            ends(path).iter().all(|it| !taken.contains(it))
                && ends(path).map(|it| taken.insert(it))[0]
        });
        waiting.retain(|port| !taken.contains(port));
        turns.push(turn);
    }
    turns
}

pub async fn measure(
    context: &Context<'_>,
    settings: &Settings,
    members: &[Member<'_>],
    (passed, duration): (&[&PathReadings], Duration),
    soak: &mut Soak,
) {
    context.targets.iter().for_each(|target| context.progress(target, "burn"));
    let (start, turns) = (Instant::now(), turns(passed));
    for (number, turn) in turns.iter().enumerate() {
        let (first, end) =
            (soak.paths.len(), start + duration.mul_f64((number + 1) as f64 / turns.len() as f64));
        soak.paths.extend(turn.iter().map(|before| {
            let floor = write_floor(members, settings, before, before.main_memory(), 0)
                .map(|floor| floor.value);
            let expected = floor.into_iter().fold(before.gbps(0).min(before.gbps(1)), f64::min);
            Soaked { path: PathReadings::begun(before.ends), expected, samples: Vec::new() }
        }));
        let opening =
            soak.paths[first..].iter_mut().map(async |Soaked { path, samples, .. }| {
                (Path::open(context, settings, members, path).await, samples)
            });
        let mut paths = join_all(opening).await;
        for sender in [0, 1].into_iter().cycle() {
            let stretch = stretch_of(duration)
                .min(end.saturating_duration_since(Instant::now()))
                .max(settings.duration.0);
            let stretches = paths.iter_mut().map(async |(path, samples)| {
                let Some((gbps, faults, counters)) = path.soak(sender, stretch).await else {
                    return false;
                };
                let rise = |name| counters.iter().map(|it| rise_of(it, name)).sum();
                let (link_downs, symbol_errors) = (rise("link_downed"), rise("symbol_error"));
                samples.push(Sample {
                    seconds: start.elapsed().as_secs_f64(),
                    gbps,
                    faults,
                    link_downs,
                    symbol_errors,
                });
                true
            });
            let is_alive = join_all(stretches).await.contains(&true);
            if !is_alive || sender == 1 && Instant::now() + settings.duration.0 >= end {
                break;
            }
        }
        join_all(paths.into_iter().map(|(path, _)| path.close())).await;
    }
    soak.is_finished = true;
}

fn rise_of(changes: &Changes, name: &str) -> u64 {
    changes
        .changed
        .iter()
        .filter(|change| change.name == name)
        .filter_map(|change| change.rise)
        .sum()
}

pub fn judge(soak: &Soak, members: &[Member], settings: &Settings, sheet: &mut Sheet) {
    let mut series = Vec::new();
    for Soaked { path, expected, samples } in &soak.paths {
        let (Some(a), Some(b)) = (members.get(path.ends.0), members.get(path.ends.1)) else {
            continue;
        };
        let pair = Subject::pair(a.subject.clone(), b.subject.clone());
        path.enter_mishaps(members, BURN, sheet);
        let mut faults = Faults::default();
        samples.iter().for_each(|sample| faults += sample.faults);
        let mut findings = Vec::from_iter(Finding::of_faults(&pair, "RDMA under the burn", faults));
        let last = samples.last().map_or(0.0, |sample| sample.seconds);
        // Each direction has every second sample.
        let hot =
            sorted(samples.iter().rev().take((samples.len() / 4).max(2)).map(|sample| sample.gbps));
        let speed = quantile(&hot, 0.25);
        let evidence = match &path.broken {
            Some(failure) => Some(format!("it stopped after {last:.0} s: {}", failure.error)),
            None if !hot.is_empty() && speed < expected * (1.0 - settings.tolerance.0) => {
                Some(format!(
                    "{} Gb/s after {last:.0} s; before the burn it made {}",
                    figure(speed),
                    figure(*expected)
                ))
            }
            None => None,
        };
        findings.extend(evidence.map(|it| Finding::new(Code::RDMA_FADES, pair.clone(), it)));
        if !findings.is_empty() || soak.is_finished && !samples.is_empty() {
            [a, b]
                .into_iter()
                .for_each(|end| sheet.check(BURN, end.subject).judged(findings.clone()));
        }
        series.push((pair, samples));
    }
    let curve = |label, unit, of: fn(&Sample) -> f64| {
        let points =
            |samples: &[Sample]| Vec::from_iter(samples.iter().map(|it| (it.seconds, of(it))));
        Curve::of(label, unit, series.iter().map(|(pair, samples)| (pair.clone(), points(samples))))
    };
    sheet.curves.extend(curve("RDMA write", "Gb/s", |it| it.gbps));
    sheet.curves.extend(curve("Link-downs", "so far", |it| it.link_downs as f64));
    sheet.curves.extend(curve("Symbol errors", "so far", |it| it.symbol_errors as f64));
}
