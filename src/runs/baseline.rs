//! The figure that each later one is held to: the first that passed, until it is replaced on purpose.
//! Comparing with the run before would let a slow decay through.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::facts::Section;
use fabprov_model::stat::Stat;
use fabprov_validate::{Code, Finding, Ledger, Measurement, Severity, Subject, Tolerance};
use serde::{Deserialize, Serialize};

use super::compare::counterpart;
use super::{FigureChange, Key, Run, figures};

const SHEET: &str = "baseline";
const CHANGES_NAMED: usize = 6;

/// The inventory's `[baseline]`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BaselineSettings {
    /// How far a figure may fall, on top of its measured spread.
    pub tolerance: Tolerance,
}

impl Default for BaselineSettings {
    fn default() -> Self {
        Self { tolerance: Tolerance(0.05) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Key,
    stat: Stat,
    run: u32,
    /// The operator made it the baseline, so it can stand in for a floor.
    #[serde(default)]
    is_accepted: bool,
}

/// `None` stands for every host.
fn hosts_of(subject: &Subject) -> Option<BTreeSet<&str>> {
    match subject {
        Subject::Pair { from, to } => Some(&hosts_of(from)? | &hosts_of(to)?),
        Subject::Paths { paths } => {
            paths.iter().try_fold(BTreeSet::new(), |all, path| Some(&all | &hosts_of(path)?))
        }
        other => other.host_name().map(|host| [host].into()),
    }
}

impl Baseline {
    pub fn figures(&self) -> BTreeMap<&Key, Stat> {
        self.entries.iter().map(|entry| (&entry.key, entry.stat)).collect()
    }

    /// Those that its figures came from.
    pub fn runs(&self) -> BTreeSet<u32> {
        self.entries.iter().map(|entry| entry.run).collect()
    }

    /// Enters a check for each figure of `run` that has an earlier one. `earlier` loads the run that a
    /// figure came from.
    pub fn judge(
        &self,
        run: &Run,
        tolerance: f64,
        earlier: impl Fn(u32) -> Option<Run>,
        ledger: &mut Ledger,
    ) {
        let Some(validation) = &run.validation else { return };
        let (now, mut runs) = (figures(validation), BTreeMap::new());
        for part in self.lost_parts(&now, &validation.findings) {
            let evidence = "it is in the baseline, and was not found to test";
            ledger.sheet(SHEET).add(Finding::new(Code::PART_LOST, part, evidence));
        }
        let stored = self.entries.iter().map(|entry| (&entry.key, entry.stat, entry.run));
        super::stored_fleet::judge(run, &now, stored, tolerance, &earlier, ledger.sheet(SHEET));
        let mut vouched_for = BTreeSet::new();
        for Entry { key, stat, run: id, is_accepted } in &self.entries {
            let Some(measurement) = counterpart(&now, key) else { continue };
            if *is_accepted {
                vouched_for.insert((
                    &measurement.subject,
                    measurement.metric,
                    &measurement.settings,
                ));
            }
            let change = FigureChange::new(key, *stat, measurement, tolerance);
            let regression = change.regressed.then(|| {
                let since = match runs.entry(*id).or_insert_with(|| earlier(*id)) {
                    Some(earlier) => changed_since(earlier, run, &key.subject),
                    None => format!(
                        "run {id}, the baseline, is gone, so what changed since is not known"
                    ),
                };
                Finding::new(Code::REGRESSION, key.subject.clone(), format!("{change}; {since}"))
            });
            ledger.sheet(SHEET).check(&key.metric.key(), &key.subject).judged(regression);
        }
        ledger
            .judge_by_baseline(|it| vouched_for.contains(&(&it.subject, it.metric, &it.settings)));
    }

    /// GPUs and ports that have no figure, although their suite measured their host and found no
    /// fault there. When every host has lost one, nothing else tells.
    fn lost_parts(
        &self,
        now: &BTreeMap<Key, &Measurement>,
        findings: &[Finding],
    ) -> BTreeSet<Subject> {
        let present: BTreeSet<_> = now.keys().map(|key| &key.subject).collect();
        let measured: BTreeSet<_> =
            now.keys().filter_map(|key| Some((key.subject.host_name()?, key.metric))).collect();
        let faults = findings.iter().filter(|it| it.severity != Severity::Warning);
        let faulty: BTreeSet<_> = faults.filter_map(|it| hosts_of(&it.subject)).flatten().collect();
        let is_lost = |key: &&Key| match &key.subject {
            Subject::Gpu { host, .. } | Subject::Port { host, .. } => {
                measured.contains(&(host, key.metric))
                    && !present.contains(&key.subject)
                    && !faulty.contains(host.as_str())
            }
            _ => false,
        };
        let keys = self.entries.iter().map(|entry| &entry.key);
        keys.filter(is_lost).map(|key| key.subject.clone()).collect()
    }

    /// Takes the figures of the hosts on which nothing failed: those that are new, or with `replace`
    /// all of them. Says whether it took any.
    pub fn learn(&mut self, run: &Run, replace: bool) -> bool {
        let Some(validation) = &run.validation else { return false };
        let failures =
            validation.findings.iter().filter(|finding| finding.severity == Severity::Failure);
        let Some(failed) =
            failures.map(|finding| hosts_of(&finding.subject)).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        let failed: BTreeSet<_> = failed.into_iter().flatten().collect();
        let now = figures(validation);
        if replace {
            let lost = self.lost_parts(&now, &validation.findings);
            self.entries.retain(|entry| !lost.contains(&entry.key.subject));
        }
        let mut entries: BTreeMap<_, _> =
            self.entries.drain(..).map(|entry| (entry.key.clone(), entry)).collect();
        let mut learnt = false;
        for (key, measurement) in now {
            let passed = hosts_of(&measurement.subject)
                .map_or(failed.is_empty(), |hosts| hosts.is_disjoint(&failed));
            if passed && (replace || !entries.contains_key(&key)) {
                entries.insert(
                    key.clone(),
                    Entry { key, stat: measurement.stat, run: run.id, is_accepted: replace },
                );
                learnt = true;
            }
        }
        self.entries = entries.into_values().collect();
        learnt
    }
}

fn changed_since(earlier: &Run, run: &Run, subject: &Subject) -> String {
    let hosts = hosts_of(subject)
        .unwrap_or_else(|| run.hosts.iter().map(|host| host.name.as_str()).collect());
    let known: Vec<_> =
        hosts.into_iter().filter_map(|host| earlier.differences_to(host, run, host)).collect();
    if known.is_empty() {
        return format!("the baseline is run {}", earlier.id);
    }
    let changes: BTreeSet<_> = known.into_iter().flatten().collect();
    // The version of an editable install only repeats its checkout's commit.
    let commits: Vec<_> = changes
        .iter()
        .filter(|change| change.section == Section::Checkout)
        .filter_map(|change| change.after.clone())
        .collect();
    let repeats = |version: &String| commits.iter().any(|commit| version.contains(commit));
    let mut changes: Vec<_> = changes
        .iter()
        .filter(|change| {
            change.section != Section::Python || !change.after.as_ref().is_some_and(repeats)
        })
        .collect();
    // The likeliest causes come first.
    changes.sort_by_key(|change| {
        (
            change.section != Section::Checkout,
            matches!(change.section, Section::Package | Section::Module),
        )
    });
    let named: Vec<_> = changes.iter().take(CHANGES_NAMED).map(ToString::to_string).collect();
    match changes.len() - named.len() {
        _ if named.is_empty() => {
            format!("nothing that fabprov records has changed since run {}", earlier.id)
        }
        0 => format!("changed since: {}", named.join(", ")),
        more => format!(
            "changed since: {}, and {more} more (`fabprov diff {} {}`)",
            named.join(", "),
            earlier.id,
            run.id
        ),
    }
}
