//! The `deepep` suite: DeepEP's own tests, on each host and then between hosts.

mod diagnose;
mod judge;
mod launch;
mod mpirun;
mod node;
mod pairs;
mod settings;
mod test;

use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::facts::health::{Query, Traffic};
use futures_util::future::{OptionFuture, join_all};
use judge::Member;
use node::{Node, QUERY_DEADLINE};
use pairs::Pairing;
pub use settings::Settings;
use test::Test;

use super::health::probe;
use super::logs::Standard;
use super::{Code, Context, Finding, Log, Measurement, Severity, Subject, Validation, speed};

/// After one of these the next test would only wait for its deadline.
const STUCK: [Code; 2] = [Code::DEEPEP_HUNG, Code::HOST_LOST];
/// Hangs, as far as the test itself has noticed them.
const STALLED: [Code; 4] =
    [Code::DEEPEP_HUNG, Code::DEEPEP_TIMEOUT, Code::TEST_BOOTSTRAP, Code::TEST_TIMED_OUT];

pub(super) async fn run(context: &Context<'_>, found: &mut Validation) {
    let examined = context.targets.iter().map(|target| Node::examine(context, target));
    let mut nodes = Vec::new();
    for node in join_all(examined).await {
        node.map_or_else(|finding| found.add(finding), |node| nodes.push(node));
    }
    let earlier = found.measurements.len();
    let mut suite = Suite { context, found, stuck: BTreeSet::new() };
    for test in Test::ON_ONE_HOST {
        let teams = Vec::from_iter(suite.fit_for(test, &nodes).into_iter().map(|node| vec![node]));
        for (team, result) in teams.iter().zip(suite.round(test, &teams).await) {
            if result.is_stuck {
                suite.stuck.extend(team.iter().map(|node| node.name()));
            }
        }
    }
    // Two commits need not speak one protocol.
    let mut by_version = BTreeMap::<_, Vec<&Node>>::new();
    for node in suite.fit_for(Test::Internode, &nodes) {
        by_version.entry((&node.version, node.gpus())).or_default().push(node);
    }
    for alike in by_version.values() {
        suite.internode(alike, by_version.len() > 1).await;
    }
    let stragglers = stragglers(&found.measurements[earlier..], &context.settings.suites.deepep);
    found.findings.extend(stragglers);
}

struct Suite<'a, 'b> {
    context: &'a Context<'a>,
    /// Filled in after every round, so that an interrupted run keeps what it has.
    found: &'b mut Validation,
    stuck: BTreeSet<&'a str>,
}

struct RunResult {
    failed: bool,
    is_stuck: bool,
}

impl Suite<'_, '_> {
    fn settings(&self) -> &Settings {
        &self.context.settings.suites.deepep
    }

    /// Those that can run it. Each of the others is told why not.
    fn fit_for<'n, 't>(&mut self, test: Test, nodes: &'n [Node<'t>]) -> Vec<&'n Node<'t>> {
        let mut fit = Vec::new();
        for node in nodes.iter().filter(|node| node.is_due(test, self.context)) {
            let mut obstacles = node.obstacles(test, self.context);
            if test == Test::Internode {
                obstacles.extend(node.lacks_launcher(self.settings()));
            }
            if self.stuck.contains(node.name()) {
                let evidence = format!("DeepEP {}: an earlier test never ended", test.name());
                obstacles.push(Finding::new(Code::DEEPEP_SKIPPED, node.subject(), evidence));
            }
            fit.extend(obstacles.is_empty().then_some(node));
            self.found.findings.extend(obstacles);
        }
        fit
    }

    async fn internode(&mut self, nodes: &[&Node<'_>], versions_differ: bool) {
        if let [alone] = nodes {
            let evidence = match versions_differ {
                true => format!(
                    "no other host has its DeepEP, {}, and {} GPUs",
                    alone.version,
                    alone.gpus()
                ),
                false => "no other host is fit for it".to_owned(),
            };
            return self.found.add(Finding::new(Code::DEEPEP_NO_PEER, alone.subject(), evidence));
        }
        if self.settings().all_hosts {
            match unfit_team(nodes) {
                Some(finding) => self.found.add(finding),
                None => drop(self.round(Test::Internode, &[nodes.to_vec()]).await),
            }
            return;
        }
        let mut pairing = Pairing::new(nodes.len());
        loop {
            let pairs = pairing.next_round();
            if pairs.is_empty() {
                break;
            }
            let teams = Vec::from_iter(pairs.iter().map(|pair| pair.map(|at| nodes[at]).to_vec()));
            for (pair, result) in pairs.into_iter().zip(self.round(Test::Internode, &teams).await) {
                pairing.record(pair, !result.failed);
            }
        }
        for [host, partner] in pairing.convicted.iter().map(|pair| pair.map(|at| nodes[at])) {
            let evidence = format!("it fails with {}, which passes with another", partner.name());
            self.found.add(Finding::new(Code::DEEPEP_BAD_HOST, host.subject(), evidence));
        }
    }

    /// All the teams at once.
    async fn round(&mut self, test: Test, teams: &[Vec<&Node<'_>>]) -> Vec<RunResult> {
        let runs = join_all(teams.iter().map(|team| run_test(self.context, test, team))).await;
        let keep = |run: Validation| {
            let failed = run.findings.iter().any(|it| it.severity == Severity::Failure);
            let is_stuck = run.findings.iter().any(|it| STUCK.contains(&it.code));
            self.found.absorb(run);
            RunResult { failed, is_stuck }
        };
        runs.into_iter().map(keep).collect()
    }
}

fn unfit_team(team: &[&Node]) -> Option<Finding> {
    let (checkout, count) = (&team.first()?.checkout, team.len());
    let mut counts = checkout.node_counts.clone()?;
    // The default 256 experts must then divide among the ranks.
    if !checkout.tests.get(Test::Internode.script(checkout.generation))?.takes_experts {
        counts.retain(|count| count.is_power_of_two());
    }
    (!counts.contains(&count)).then(|| {
        let counts = Vec::from_iter(counts.iter().map(usize::to_string)).join(", ");
        let evidence = format!("DeepEP internode: this commit runs on {counts} nodes, not {count}");
        Finding::new(Code::UNSUPPORTED, Subject::Fleet, evidence)
            .fix("choose that many with --limit, or leave `all_hosts` off")
    })
}

async fn run_test(context: &Context<'_>, test: Test, team: &[&Node<'_>]) -> Validation {
    let settings = &context.settings.suites.deepep;
    let (subject, is_pair) = match team {
        [node] => (node.subject(), false),
        [first, second] => (Subject::pair(first.subject(), second.subject()), true),
        _ => (Subject::Fleet, false),
    };
    let partner = |rank: usize| is_pair.then(|| team[1 - rank].name());
    for (rank, node) in team.iter().enumerate() {
        let with = partner(rank).map(|name| format!(" with {name}")).unwrap_or_default();
        context.progress(node.target, &format!("{}{with}", test.name()));
    }
    let counters = || OptionFuture::from(test.uses_adapters().then(|| traffic(team)));
    let before = counters().await;
    let ended = launch::run(test, team, settings).await;
    let after = counters().await;
    let outcome = ended.read();

    let mut readings = before.into_iter().flatten().zip(after.into_iter().flatten());
    let members = team.iter().map(|node| Member {
        name: node.name(),
        rails: &node.rails,
        traffic: readings.next(),
    });
    let profile = team.first().and_then(|node| node.floors_profile());
    let generation = team.first().map(|node| node.generation()).unwrap_or_default();
    let standard = Standard {
        expect: Some(test.kind(generation)),
        exit_is_judged: true,
        ranks: Some(team.iter().map(|node| node.gpus()).sum()),
        path: test.path(),
        ..Standard::new(subject, profile, &settings.floors)
    };
    let mut found = judge::judge(test, &Vec::from_iter(members), &outcome, &standard);

    if found.findings.iter().any(|finding| STALLED.contains(&finding.code)) {
        team.iter().for_each(|node| context.progress(node.target, "diagnosing a hang"));
        let diagnosis = diagnose::diagnose(context, team).await;
        let stalled = found.findings.iter_mut().find(|finding| STALLED.contains(&finding.code));
        if let Some(finding) = stalled.filter(|_| !diagnosis.notes.is_empty()) {
            finding.evidence += &format!("; {}", diagnosis.notes.join("; "));
        }
        found.findings.extend(diagnosis.faults);
    }
    let log = |rank: usize, node: &Node, whose: &str, text: String| {
        let with = partner(rank).map(|name| format!("+{name}")).unwrap_or_default();
        Log { name: format!("deepep-{}-{}{with}{whose}", test.name(), node.name()), text }
    };
    if let Some(first) = team.first().filter(|_| !outcome.launcher_log.is_empty()) {
        found.logs.push(log(0, first, "-mpirun", outcome.launcher_log));
    }
    let logs = team.iter().zip(outcome.logs).enumerate();
    found.logs.extend(logs.map(|(rank, (node, text))| log(rank, node, "", text)));
    found
}

/// A host that does not answer counts as one with no counters; its test says that it is lost.
async fn traffic(team: &[&Node<'_>]) -> Vec<Traffic> {
    let reads = team.iter().map(|node| probe::ask(node.target, Query::Traffic(()), QUERY_DEADLINE));
    join_all(reads).await.into_iter().map(Result::unwrap_or_default).collect()
}

/// Figures that meet their floor, but are well behind the fleet's.
fn stragglers(measurements: &[Measurement], settings: &Settings) -> Vec<Finding> {
    let mut kinds = BTreeMap::<_, Vec<Measurement>>::new();
    for measurement in measurements.iter().filter(|measurement| !measurement.misses_floor()) {
        // The floor's source tells the profiles of a mixed fleet apart.
        let source = measurement.floor.as_ref().map(|floor| &floor.source);
        let kind = kinds.entry((measurement.metric, &measurement.settings, source)).or_default();
        kind.push(Measurement { floor: None, ..measurement.clone() });
    }
    let judge = |alike: &Vec<_>| {
        speed::judge(&Vec::from_iter(alike), settings.tolerance, Code::DEEPEP_SLOW)
    };
    kinds.values().flat_map(judge).filter(|finding| finding.code == Code::DEEPEP_SLOW).collect()
}
