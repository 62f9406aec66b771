//! Runs the tests. A pair that fails does not say which end is at fault, so each then meets another.

use fabprov_fleet::target::Target;
use fabprov_host::facts::health::{Query, Traffic};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesOrdered;

use super::install::{Install, QUERY_DEADLINE};
use super::judge::{STALLED, report_of, trial_of};
use super::readings::{Diagnosis, Readings, Run};
use super::settings::Settings;
use super::test::Test;
use super::{diagnose, launch, plan};
use crate::locate::Locator;
use crate::remote::probe;
use crate::suite::Context;

pub async fn all(
    context: &Context<'_>,
    settings: &Settings,
    Readings { logins, runs }: &mut Readings,
) {
    let query = |target| Query::Login(context.scene.deepep.on(target));
    *logins =
        join_all(context.targets.iter().map(|it| probe::ask(it, query(it), QUERY_DEADLINE))).await;
    let found = context.scene.nodes.iter().zip(logins.iter()).enumerate();
    let installs: Vec<_> =
        found.flat_map(|(host, (node, login))| Install::of(host, node, login)).collect();

    for test in Test::ALL.into_iter().filter(|test| *test != Test::Internode) {
        let fit = plan::fit_for(test, &installs, settings, runs);
        round(context, settings, test, fit.into_iter().map(|it| vec![it]).collect(), runs).await;
    }
    for group in plan::alike(plan::fit_for(Test::Internode, &installs, settings, runs)) {
        if settings.all_hosts {
            if group.len() > 1 && plan::unfit_team(&group).is_none() {
                round(context, settings, Test::Internode, vec![group], runs).await;
            }
            continue;
        }
        let mut locator = Locator::of_hosts(group.len(), settings.tolerance.0);
        while let pairs @ [_, ..] = locator.next_round_of_hosts().as_slice() {
            let teams =
                pairs.iter().map(|&(a, b)| vec![group[a.min(b)], group[a.max(b)]]).collect();
            let failed = round(context, settings, Test::Internode, teams, runs).await;
            pairs
                .iter()
                .zip(failed)
                .for_each(|(&ends, failed)| locator.record(trial_of(ends, failed)));
        }
    }
}

/// All the teams at once. It says of each whether it failed.
async fn round(
    context: &Context<'_>,
    settings: &Settings,
    test: Test,
    teams: Vec<Vec<&Install<'_>>>,
    runs: &mut Vec<Run>,
) -> Vec<bool> {
    let mut running =
        FuturesOrdered::from_iter(teams.iter().map(|team| run_test(context, settings, test, team)));
    let mut failures = Vec::new();
    while let Some((run, failed)) = running.next().await {
        runs.push(run);
        failures.push(failed);
    }
    failures
}

async fn run_test(
    context: &Context<'_>,
    settings: &Settings,
    test: Test,
    team: &[&Install<'_>],
) -> (Run, bool) {
    let targets: Vec<_> = team.iter().map(|it| context.targets[it.host]).collect();
    for (rank, target) in targets.iter().enumerate() {
        let with = if team.len() == 2 {
            format!(" with {}", team[1 - rank].name())
        } else {
            String::new()
        };
        context.progress(target, &format!("{}{with}", test.name()));
    }
    let counted = if test.uses_adapters() { &targets[..] } else { &[] };
    let before = traffic(counted).await;
    let ended = launch::run(test, team, &targets, settings).await;
    let after = traffic(counted).await;
    let mut run = Run {
        test,
        team: team.iter().map(|it| it.host).collect(),
        outcome: ended.read(),
        traffic: before.into_iter().zip(after).map(|(before, after)| before.zip(after)).collect(),
        diagnosis: Diagnosis::default(),
    };
    let report = report_of(&run, team, settings);
    if STALLED.iter().any(|code| report.has(*code)) {
        targets.iter().for_each(|target| context.progress(target, "diagnosing a hang"));
        let nodes: Vec<_> = team.iter().map(|it| it.node).collect();
        run.diagnosis = diagnose::diagnose(settings, &nodes, &targets).await;
    }
    (run, report.has_failed())
}

/// A host that does not answer has `None`.
async fn traffic(team: &[&Target]) -> Vec<Option<Traffic>> {
    let reads = team.iter().map(|target| probe::ask(target, Query::Traffic(()), QUERY_DEADLINE));
    join_all(reads).await.into_iter().map(Result::ok).collect()
}
