//! `fabprov runs --failures`

use std::collections::{BTreeMap, BTreeSet};

use fabprov_validate::{Severity, Subject};
use serde::Serialize;

use super::{Exit, print, print_json, tell};
use crate::runs::Store;
use crate::ui::text::{count, printable};

const MOST_SHOWN: usize = 20;

#[derive(Serialize)]
struct Offender {
    subject: Subject,
    /// The runs in which it failed. For a host, so does any part of it.
    failed_in: BTreeSet<u32>,
    /// How many runs tested its host.
    tested: usize,
    codes: BTreeSet<&'static str>,
}

/// The most frequent first. A fault between two hosts counts for neither.
fn find(store: &Store) -> Vec<Offender> {
    let (mut offenders, mut tested) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
    for id in store.ids() {
        let run = store
            .load(id)
            .inspect_err(|why| tell(&format!("warning: run {id} is not counted: {why}\n")));
        let Some((hosts, validation)) = run.ok().and_then(|run| Some((run.hosts, run.validation?)))
        else {
            continue;
        };
        hosts.into_iter().for_each(|host| *tested.entry(host.name).or_default() += 1);
        for finding in validation.findings.iter().filter(|it| it.severity == Severity::Failure) {
            let Some(host) = finding.subject.host_name() else { continue };
            for subject in [Subject::host(host), finding.subject.clone()] {
                let (runs, codes): &mut (BTreeSet<_>, BTreeSet<_>) =
                    offenders.entry(subject).or_default();
                runs.insert(id);
                codes.insert(finding.code.id());
            }
        }
    }
    let offender = |(subject, (failed_in, codes)): (Subject, _)| {
        let tested =
            subject.host_name().and_then(|host| tested.get(host)).copied().unwrap_or_default();
        Offender { subject, failed_in, tested, codes }
    };
    let mut offenders: Vec<_> = offenders.into_iter().map(offender).collect();
    offenders.sort_by_key(|it| std::cmp::Reverse(it.failed_in.len()));
    offenders
}

pub fn show(store: &Store, json: bool) -> Exit {
    let offenders = find(store);
    if json {
        print_json(BTreeMap::from([("failures", offenders)]), Exit::Done);
        return Exit::Done;
    }
    let (hosts, parts): (Vec<_>, Vec<_>) =
        offenders.iter().partition(|it| matches!(it.subject, Subject::Host { .. }));
    if hosts.is_empty() {
        print("No host has failed in the stored runs.\n");
    }
    for (title, all) in
        [("Hosts", hosts), ("GPUs and ports", parts)].iter().filter(|it| !it.1.is_empty())
    {
        let line = |Offender { subject, failed_in, tested, codes }: &Offender| {
            let (failed, last) = (failed_in.len(), failed_in.last().unwrap_or(&0));
            let codes = Vec::from_iter(codes.iter().copied()).join(", ");
            format!(
                "  {subject}: {failed} of {}, last in run {last}: {codes}\n",
                count(*tested, "run")
            )
        };
        let mut lines: String = all.iter().take(MOST_SHOWN).map(|it| line(it)).collect();
        if all.len() > MOST_SHOWN {
            lines += &format!("  and {} more; --json has all\n", all.len() - MOST_SHOWN);
        }
        print(&printable(&format!("{title}\n{lines}")));
    }
    Exit::Done
}
