//! Closes each host's check of each test.

use std::collections::{BTreeMap, BTreeSet};

use super::install::Install;
use super::plan;
use super::readings::{Readings, Run};
use super::run::{self, Member};
use super::settings::Settings;
use super::test::Test;
use crate::locate::{Fault, Locator, Pair, Trial};
use crate::logs::{Report, Standard};
use crate::results::{Code, Finding, Log, Measurement, Sheet, Subject};
use crate::speed;
use crate::suite::Scene;

/// Hangs, as far as the test itself has noticed them.
pub const STALLED: [Code; 4] =
    [Code::DEEPEP_HUNG, Code::DEEPEP_TIMEOUT, Code::TEST_BOOTSTRAP, Code::TEST_TIMED_OUT];

struct Judged<'a> {
    test: Test,
    team: Vec<&'a Install<'a>>,
    report: Report,
    /// Before it was compared with the other runs.
    has_failed: bool,
}

pub fn all(scene: &Scene, settings: &Settings, readings: &Readings, sheet: &mut Sheet) {
    let mut installs = Vec::new();
    for (host, (node, login)) in scene.nodes.iter().zip(&readings.logins).enumerate() {
        match Install::of(host, node, login) {
            Ok(install) => installs.push(install),
            Err(finding) => sheet
                .unreached(|it| *it == node.subject())
                .for_each(|it| it.blocked([Finding::clone(&finding)])),
        }
    }
    let mut runs = Vec::new();
    for run in &readings.runs {
        let team = run.team.iter().filter_map(|host| installs.iter().find(|it| it.host == *host));
        let team: Vec<_> = team.collect();
        let report = report_of(run, &team, settings);
        sheet.measurements.extend(report.measurements.iter().cloned());
        sheet.logs.extend(logs_of(run, &team));
        runs.push(Judged { test: run.test, team, has_failed: report.has_failed(), report });
    }
    add_stragglers(&mut runs, settings);

    for install in &installs {
        for test in Test::ALL {
            let subject = install.subject();
            if !install.is_due(test, settings) {
                if sheet.lists(test.name(), &subject) {
                    sheet
                        .check(test.name(), &subject)
                        .not_applicable("this host, or its DeepEP, has no such test");
                }
            } else if let obstacles @ [_, ..] =
                plan::obstacles(install, test, settings, &readings.runs).as_slice()
            {
                sheet.check(test.name(), &subject).blocked(obstacles.to_vec());
            }
        }
    }
    let is_of_a_pair = |run: &&Judged| run.test == Test::Internode && !settings.all_hosts;
    for run in runs.iter().filter(|run| !is_of_a_pair(run)) {
        run.team.iter().for_each(|it| run.report.enter(run.test.name(), &it.subject(), sheet));
    }
    let groups = plan::alike(plan::fit_for(Test::Internode, &installs, settings, &readings.runs));
    for group in &groups {
        let obstacle = match group[..] {
            [alone] => Some(no_peer(alone, groups.len() > 1)),
            _ => plan::unfit_team(group).filter(|_| settings.all_hosts),
        };
        match obstacle {
            Some(finding) => {
                for install in group {
                    sheet
                        .check(Test::Internode.name(), &install.subject())
                        .blocked([finding.clone()]);
                }
            }
            None => judge_pairs(group, runs.iter().filter(is_of_a_pair), settings, sheet),
        }
    }
}

fn no_peer(alone: &Install, versions_differ: bool) -> Finding {
    let evidence = if versions_differ {
        format!("no other host has its DeepEP, {}, and {} GPUs", alone.version, alone.gpus())
    } else {
        "no other host is fit for it".to_owned()
    };
    Finding::new(Code::DEEPEP_NO_PEER, alone.subject(), evidence)
}

pub fn trial_of(ends: Pair, has_failed: bool) -> Trial {
    Trial { ends, score: if has_failed { 0.0 } else { 1.0 } }
}

/// A failed run counts against the ends that never passed, and against the path if both did.
fn judge_pairs<'a>(
    group: &[&Install],
    runs: impl Iterator<Item = &'a Judged<'a>>,
    settings: &Settings,
    sheet: &mut Sheet,
) {
    let seat = |install: &Install| group.iter().position(|it| it.host == install.host);
    let runs =
        runs.filter_map(|run| Some(((seat(run.team.first()?)?, seat(run.team.get(1)?)?), run)));
    let (runs, check): (Vec<_>, _) = (runs.collect(), Test::Internode.name());
    let mut locator = Locator::of_hosts(group.len(), settings.tolerance.0);
    runs.iter().for_each(|(ends, run)| locator.record(trial_of(*ends, run.has_failed)));
    for fault in locator.conclude() {
        let Fault::Port { port: host, trials } = fault else { continue };
        let partner =
            trials.first().map(|&trial| runs[trial].0).map(|(a, b)| if a == host { b } else { a });
        let partner = partner.map_or("", |partner| group[partner].name());
        let evidence = format!("it fails with {partner}, which passes with another");
        let subject = group[host].subject();
        sheet.check(check, &subject).judged([Finding::new(
            Code::DEEPEP_BAD_HOST,
            subject.clone(),
            evidence,
        )]);
    }
    for ((a, b), run) in runs {
        let ends = [a, b].into_iter().filter(|&host| !run.has_failed || !locator.proven(host));
        let mut subjects: Vec<_> = ends.map(|host| group[host].subject()).collect();
        if subjects.is_empty() {
            subjects.push(Subject::Paths { paths: vec![subject_of(&run.team)] });
        }
        subjects.iter().for_each(|subject| run.report.enter(check, subject, sheet));
    }
}

fn subject_of(team: &[&Install]) -> Subject {
    match team {
        [only] => only.subject(),
        [first, second] => Subject::pair(first.subject(), second.subject()),
        _ => Subject::Fleet,
    }
}

pub fn report_of(run: &Run, team: &[&Install], settings: &Settings) -> Report {
    let members = team.iter().enumerate().map(|(rank, install)| Member {
        name: install.name(),
        rails: &install.rails,
        traffic: run.traffic.get(rank).and_then(Option::as_ref),
        hides_counters: install.node.ports().all(|port| port.hides_link_counters().is_some()),
    });
    let profile = team.first().and_then(|install| install.floors_profile());
    let generation = team.first().map(|install| install.generation()).unwrap_or_default();
    let standard = Standard {
        expect: Some(run.test.kind(generation)),
        exit_is_judged: true,
        ranks: Some(team.iter().map(|install| install.gpus()).sum()),
        path: run.test.path(),
        ..Standard::new(subject_of(team), profile, &settings.floors)
    };
    let mut report = run::judge(run.test, &Vec::from_iter(members), &run.outcome, &standard);
    let on_team = |figure: Measurement| figure.on_hosts(team.iter().map(|install| install.name()));
    report.measurements = report.measurements.into_iter().map(on_team).collect();
    for (install, _) in team.iter().zip(&run.traffic).filter(|(_, traffic)| traffic.is_none()) {
        if !report.has_failed() {
            let evidence = "the host did not answer when its counters were read";
            report.add(Finding::new(Code::DEEPEP_NO_COUNTERS, install.subject(), evidence));
        }
    }
    let stalled = report.findings.iter_mut().find(|finding| STALLED.contains(&finding.code));
    if let Some(finding) = stalled.filter(|_| !run.diagnosis.notes.is_empty()) {
        finding.evidence += &format!("; {}", run.diagnosis.notes.join("; "));
    }
    report.findings.extend(run.diagnosis.faults.iter().cloned());
    report
}

fn logs_of(run: &Run, team: &[&Install]) -> Vec<Log> {
    let log = |rank: usize, whose: &str, text: &String| {
        let with =
            if team.len() == 2 { format!("+{}", team[1 - rank].name()) } else { String::new() };
        Log {
            name: format!("deepep-{}-{}{with}{whose}", run.test.name(), team[rank].name()),
            text: text.clone(),
        }
    };
    let launcher =
        Some(&run.outcome.launcher_log).filter(|text| !text.is_empty() && !team.is_empty());
    let own = run
        .outcome
        .logs
        .iter()
        .take(team.len())
        .enumerate()
        .map(|(rank, text)| log(rank, "", text));
    launcher.map(|text| log(0, "-mpirun", text)).into_iter().chain(own).collect()
}

/// Figures that meet their floor, but are well behind the fleet's.
fn add_stragglers(runs: &mut [Judged], settings: &Settings) {
    let mut kinds = BTreeMap::<_, Vec<(usize, Measurement)>>::new();
    for (index, run) in runs.iter().enumerate() {
        for measurement in run.report.measurements.iter().filter(|it| !it.misses_floor()) {
            // The floor's source tells the profiles of a mixed fleet apart.
            let source = measurement.floor.as_ref().map(|floor| floor.source.clone());
            let kind = kinds.entry((measurement.metric, measurement.settings.clone(), source));
            kind.or_default().push((index, measurement.clone()));
        }
    }
    let mut behind = BTreeSet::new();
    for alike in kinds.values() {
        let measurements: Vec<_> = alike.iter().map(|(_, measurement)| measurement).collect();
        let slow = speed::judge(&measurements, settings.tolerance, Code::DEEPEP_SLOW);
        for ((index, _), findings) in alike.iter().zip(slow) {
            behind.extend(findings.into_iter().map(|finding| (*index, finding)));
        }
    }
    behind.into_iter().for_each(|(index, finding)| runs[index].report.add(finding));
}
