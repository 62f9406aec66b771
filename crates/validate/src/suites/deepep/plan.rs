//! Who runs which test. Measuring and judging both follow this.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_protocol::Ending;

use super::install::Install;
use super::readings::Run;
use super::settings::Settings;
use super::test::Test;
use crate::results::{Code, Finding, Subject};

/// Why `install` can't run `test`. `runs` may hold those of later tests too.
pub fn obstacles(install: &Install, test: Test, settings: &Settings, runs: &[Run]) -> Vec<Finding> {
    let mut obstacles = install.obstacles(test);
    if test == Test::Internode {
        obstacles.extend(install.lacks_launcher(settings));
    }
    let earlier: BTreeSet<_> =
        Test::ALL.iter().take_while(|it| **it != test).map(|it| it.name()).collect();
    // The next test would only wait for its deadline.
    let is_stuck = |run: &Run| {
        let was_lost = |ending: &Result<Ending, _>| ending.is_err();
        earlier.contains(run.test.name())
            && run.team == [install.host]
            && (run.outcome.hang.is_some() || run.outcome.endings.iter().any(was_lost))
    };
    if runs.iter().any(is_stuck) {
        let evidence = format!("DeepEP {}: an earlier test never ended", test.name());
        obstacles.push(Finding::new(Code::DEEPEP_SKIPPED, install.subject(), evidence));
    }
    obstacles
}

pub fn fit_for<'a>(
    test: Test,
    installs: &'a [Install<'a>],
    settings: &Settings,
    runs: &[Run],
) -> Vec<&'a Install<'a>> {
    let is_fit =
        |it: &&Install| it.is_due(test, settings) && obstacles(it, test, settings, runs).is_empty();
    installs.iter().filter(is_fit).collect()
}

/// Those that can meet in the internode test: two commits need not speak one protocol.
pub fn alike<'a>(installs: Vec<&'a Install<'a>>) -> Vec<Vec<&'a Install<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for install in installs {
        groups.entry((&install.version, install.gpus())).or_default().push(install);
    }
    groups.into_values().collect()
}

pub fn unfit_team(team: &[&Install]) -> Option<Finding> {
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
